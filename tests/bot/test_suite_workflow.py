"""The steps of moe-suite.yml, on fake GPUs: which engine they test, and what a cancel leaves."""

import io
import json
import shutil
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from actions import Run
from fake_repository import SHA, workflows
from harness.results.history.store import open_history
from sglang_files import write_theirs
from support import FAKES, GENERATES, REPO, wait_until

TARGET = "8-gpu-h200.nightly"
INSTALLER = "scripts/ci/cuda/ci_install_dependency.sh"
STEPS = workflows()["moe-suite.yml"]["jobs"]["shard"]["steps"]
WAITS = """
import os

def test_waits(server):
    Path(os.environ["WAITING"]).touch()
    time.sleep(30)
"""
# Stands in for the command, and prints the signals that reach it.
LISTENS = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGCONT])
print("ready", flush=True)
while heard := signal.sigtimedwait([signal.SIGINT, signal.SIGCONT], 1):
    print(signal.Signals(heard.si_signo).name)
"""


@pytest.fixture
def machine(box):
    box.write("scripts/setup", f"#!/bin/sh\nln -s {box.bin.parent} .venv\n").chmod(0o755)
    box.write("tools/nvidia-smi", "#!/bin/sh\n").chmod(0o755)
    box.env["PATH"] = f"{box.root / 'tools'}:{box.env['PATH']}"
    box.env["PYTHONPATH"] += f":{REPO}"  # this checkout, whichever is installed
    return box


@pytest.fixture
def sglang(machine):
    """Its checkout, on a machine that has another SGLang installed."""
    shutil.copytree(FAKES / "engine/sglang", machine.root / "python/sglang")
    machine.write("python/sglang-0.0.0.dev0.dist-info/METADATA", "Version: 0.0.0.dev0")
    machine.write("python/pyproject.toml", '"sglang-kernel==0.4.12"')
    machine.write("test/run_suite.py", "")
    return machine


def suite(api, project, more_inputs=None):
    """With the artifact that each caller leaves for it."""
    record = api.repository.add_run("moe-suite.yml", event="workflow_dispatch")
    history = project.root.with_name(f"{project.root.name}.db")
    with open_history(history, write=True):
        pass
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.write(history, "main.db")
    api.repository.add_artifact(record, "history-so-far", content.getvalue())
    inputs = {"sha": SHA, "runner": "8-gpu-h200", "suite": "nightly", "tests": ""}
    return Run(api, project, "workflow_dispatch", {"inputs": inputs | (more_inputs or {})})


def outcomes(run):
    text = run.artifact(f"results.{TARGET}").read(f"{TARGET}/merged/results.json")
    return {r["id"].rpartition("/")[2]: r["outcome"] for r in json.loads(text)["results"]}


def step(word):
    (script,) = (each["run"] for each in STEPS if word in each.get("run", ""))
    return ["bash", "-e", "-c", script]


def test_in_sglangs_repository_both_kinds_of_test_get_the_commit_under_review(api, sglang):
    sglang.write(INSTALLER, 'echo "PYTHONPATH=$PWD/python:$PYTHONPATH" >>"$GITHUB_ENV"')
    sglang.write("python/sglang/reviewed.py", "")
    write_theirs(
        sglang.root, "test_b.py", 'register_cuda_ci(5, "nightly")', "__import__('sglang.reviewed')"
    )
    sglang.register()
    run = suite(api, sglang)
    assert set(run.perform().values()) == {"success"}, "\n".join(run.log)
    assert list(outcomes(run).values()) == ["passed"] * 2


def test_nothing_runs_if_the_machines_own_sglang_is_still_imported(api, sglang):
    sglang.write(INSTALLER, "true")
    sglang.register()
    run = suite(api, sglang)
    assert run.perform()["shard 0"] == "failure"
    assert f"imports {FAKES}/engine/sglang, not the commit under" in "".join(run.log)
    assert set(outcomes(run).values()) == {"error"}


def test_the_check_looks_at_the_engine_that_a_run_would_use(sglang):
    sglang.env["PYTHONPATH"] = f"{sglang.root / 'python'}:{sglang.env['PYTHONPATH']}"
    check = "bot", "engine", "--runner=8-gpu-h200"
    assert sglang.run(*check).stdout == "1.0.1\n"
    assert "own CPU engine" in sglang.refusal("bot", "engine", "--runner=cpu")
    bare = sglang.write("tools/bare", f'#!/bin/sh\nexec {sys.executable} -I -S "$@"')
    bare.chmod(0o755)
    assert "not installed in" in sglang.refusal(*check, code=3, MOE_HARNESS_ENGINE_PYTHON=str(bare))
    sglang.write("runners/8-gpu-h200.toml", f'[env]\nPYTHONPATH = "{FAKES}/engine"')
    assert "not the commit under test" in sglang.refusal(*check, code=3)


def test_sglangs_installer_is_kept_off_a_machine_without_gpus(machine):
    machine.write("tools/nvidia-smi", "#!/bin/sh\nexit 9")
    machine.write(INSTALLER, "echo theirs")
    own = {"MOE_HARNESS_INSTALL_ENGINE": str(machine.write("my installer", "echo mine"))}
    refused, done = (
        subprocess.run(step(INSTALLER), cwd=machine.root, env=env, capture_output=True, text=True)
        for env in (machine.env, machine.env | own)
    )
    assert (refused.returncode, refused.stdout, done.stdout) == (2, "", "mine\n")
    assert "MOE_HARNESS_INSTALL_ENGINE" in refused.stderr


def test_a_cancelled_shard_stops_and_its_results_are_merged(api, machine, tmp_path_factory):
    machine.env["WAITING"] = str(waiting := tmp_path_factory.mktemp("sign") / "waiting")
    machine.register(body=GENERATES + WAITS)
    run = suite(api, machine)
    with ThreadPoolExecutor() as github:
        ended = github.submit(run.perform)
        wait_until(lambda: waiting.exists() or ended.done(), timeout_s=90)
        run.cancel()
    assert ended.result() == {"plan": "success", "shard 0": "failure", "merge": "failure"}
    assert list(outcomes(run).values()) == ["passed", "error"], "\n".join(run.log)


def test_a_cancel_reaches_the_command_once(project):
    project.write(".venv/bin/moe-harness", f"#!{sys.executable}\n{LISTENS}").chmod(0o755)
    output = {"stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(step("moe-harness run"), cwd=project.root, **output) as shell:
        assert shell.stdout.readline() == "ready\n"
        shell.send_signal(signal.SIGINT)
        # Two SIGINTs may merge into one, but `timeout` follows its second with a SIGCONT.
        assert shell.stdout.read() == "SIGINT\n"


def test_a_solo_suite_keeps_its_mode_and_its_artifacts_apart_from_the_real_one(api, machine):
    machine.env["FAKE_GPUS"] = "1"
    machine.use_fake_solo_rank()
    machine.register("Variant(tp=8)")
    run = suite(api, machine, {"solo-on": "1-gpu-h200"})
    assert set(run.perform().values()) == {"success"}, "\n".join(run.log)
    text = run.artifact(f"results.solo.{TARGET}").read(f"solo.{TARGET}/merged/results.json")
    merged = json.loads(text)
    assert (merged["runner"], merged["mode"]) == ("8-gpu-h200", "solo")
    (measured,) = (each for each in merged["results"] if "step_time" in each["id"])
    assert measured["metrics"]["weights_gib"] > 0
