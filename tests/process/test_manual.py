"""The manual's commands and examples, as they stand, in a project on eight fake H200s."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from harness.cli.main import parse
from harness.core.architecture import shipped_config_file
from manual import PAGES, blocks, commands
from sglang_files import write_launching
from support import GENERATES

# These need what other tests have: Slurm (tests/slurm), a GPU (tests/engine/test_ep_kernels.py),
# and the drill's project (test_drill.py).
ONLY_PARSED = {"clusters.md": "", "kernels.md": "ep check", "tutorial.md": ""}
ONLY_PARSED["compare.md"] = ""  # it names a second checkout; test_compare.py has one
# Its faults and `ep` steps need real ranks, as in tests/engine/test_real_selftest.py.
NEEDS_THE_REAL_ENGINE = "moe-harness selftest"
SHOWS_THIS_MACHINE = "moe-harness doctor"
FAILS_IF_BROKEN = """
def test_accuracy(server):
    assert not Path("../sglang/broken").exists()
"""
THEIR_GLM = """
class TestGlm(unittest.TestCase):
    def test_all(self):
        args = ["--dp-size=8", "--enable-dp-attention"]
        run_combined_tests([ModelLaunchSettings("zai-org/GLM-5.1-FP8", 8, args, "TP8+DP8")])
"""
# What a page takes for granted.
BEFORE = {
    "changes.md": "for out in green red; do moe-harness run --variant TP8 --out $out; done",
    "cost.md": "moe-harness run --variant TP8",
    "failures.md": """
        moe-harness run --variant TP8+DP8
        echo "server_args=ServerArgs(model_path='/raid/glm', tp_size=8)" >job.log
    """,
    "solo.md": """
        mkdir ../sglang && cd ../sglang && git init -q && git config user.name a
        git config user.email a@b && git commit -qm good --allow-empty && git tag v0.5.17
        git switch -qc my-change && touch broken && git add broken && git commit -qm bad
        git switch -q -
    """,
    "regressions.md": """
        for shard in 0 1; do
            moe-harness run --auto-partition-id $shard --auto-partition-size 2 --out shard-$shard
        done
        git init -q ../sglang && cd ../sglang && git config user.name a && git config user.email a@b
        git commit -qm good --allow-empty && git tag v0.5.11
        touch broken && git add broken && git commit -qm bad
    """,
}


@pytest.fixture
def reader(project):
    project.root = project.root / "project"
    project.use_fakes(gpus=8)
    shutil.copy(shipped_config_file("zai-org/GLM-5.1-FP8"), project.root / "model/config.json")
    (project.root / "glm").symlink_to("model")
    project.write("runners/8-gpu-h200.toml", '[models]\n"zai-org/GLM-5.1-FP8" = "model"')
    registration = blocks("README.md", "python")[0].partition("def test_")[0]
    source = f"from pathlib import Path\n{registration}{FAILS_IF_BROKEN}{GENERATES}"
    project.write("registered/test_glm.py", source)
    for tool in ("torchrun", "pip"):
        project.write(f"tools/{tool}", "#!/bin/sh\n").chmod(0o755)
    project.env["PATH"] = f"{project.root / 'tools'}:{project.bin}:{os.environ['PATH']}"
    project.env |= {"SHA": "0f5c1e9", "GITHUB_STEP_SUMMARY": "summary.md"}
    return project


def shell(project, script):
    argv = ["bash", "-c", script]
    return subprocess.run(argv, cwd=project.root, env=project.env, capture_output=True, text=True)


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))])
def test_its_commands_run_and_print_what_is_shown(reader, page):
    if page in ("README.md", "sglang-files.md"):
        for name in set(re.findall(r"'test/registered/(\S+\.py)", PAGES[page])):
            write_launching(reader.root, THEIR_GLM, name)
    if page in ("README.md", "solo.md"):
        reader.use_fake_solo_rank()
    if page == "disaggregation.md":
        source = blocks(page, "python")[0].partition("def test_")[0] + GENERATES
        reader.write("registered/test_apart.py", source)
        models = '[models]\n"sgl-project/DeepSeek-V4-Flash-FP8" = "model"'
        reader.write("runners/8-gpu-h200.toml", models)
    shell(reader, BEFORE.get(page, ""))
    for command, shown in commands(page):
        assert parse(shlex.split(command, comments=True)[1:]).execute
        if page in ONLY_PARSED and ONLY_PARSED[page] in command:
            continue
        if command.startswith(NEEDS_THE_REAL_ENGINE):
            continue
        done = shell(reader, command)
        expected = int(command.startswith("moe-harness plan"))  # of an OOM
        assert done.returncode == expected, f"{command}\n{done.stdout}{done.stderr}"
        if command != SHOWS_THIS_MACHINE:
            assert [line for line in shown if line not in done.stdout.splitlines()] == []


def test_its_example_files_are_accepted(reader):
    homes = {
        ("machines.md", "toml"): "runners/1-gpu-h100.toml",
        ("clusters.md", "toml"): "runners/8-gpu-gb300.toml",
        ("failures.md", "toml"): "signatures/own.toml",
        ("doctor.md", "toml"): "doctor/own.toml",
        ("regressions.md", "toml"): "quarantine.toml",
        ("bot.md", "json"): ".github/CI_PERMISSIONS.json",
        ("README.md", "python"): "registered/test_glm.py",
        ("kernels.md", "python"): "registered/test_kernels.py",
    }
    shown = {(page, kind) for page in PAGES for kind in ("toml", "json") if blocks(page, kind)}
    assert shown <= set(homes)
    for where, file in homes.items():
        (text,) = blocks(*where)
        reader.write(file, text)

    assert "test_kernels.py[EP]" in reader.run("list").stdout
    assert "--tp-size 8" in reader.run("run", "--dry-run").stdout
    assert "octocat" in reader.run("bot", "permissions").stdout
    log = reader.write("job.log", "licence gold expired")
    assert "Renew gold." in reader.run("diagnose", log, code=1).stdout
