"""Five causes planted in real SGLang. Each red run also has a later commit of the engine."""

import json
import shutil
import subprocess
import sys

import pytest

from harness.runtime.provision.cpu_engine import cpu_engine_folder, install_cpu_engine

pytestmark = [pytest.mark.engine, pytest.mark.slow]

HOLDS_MEMORY = "import sys; held = b'x' * (4 << 30); print(flush=True); sys.stdin.read()"


def commit(checkout):
    git = ["git", "-C", checkout, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in (
        ["init", "-q"],
        ["add", "sglang/__init__.py"],
        ["commit", "-qm.", "--allow-empty"],
    ):
        subprocess.run([*git, *words], check=True)


def test_each_cause_comes_first_and_two_healthy_runs_show_no_change(project):
    install_cpu_engine(print)
    (sglang,) = cpu_engine_folder().glob("lib/*/site-packages/sglang")
    checkout, site = project.root / "checkout", project.root / "site"
    shutil.copytree(sglang, checkout / "sglang")
    commit(checkout)
    project.register()
    tiny_moe = project.run("prefetch", "--runner=cpu").stdout.split()[-1]
    repository = project.root / "hub/models--a--b"
    for revision in "12":
        shutil.copytree(tiny_moe, repository / "snapshots" / (revision * 40))
    project.write(repository / "refs/main", "1" * 40)
    project.env |= {"HF_HUB_CACHE": str(repository.parent), "HF_HUB_OFFLINE": "1"}
    project.env["PYTHONPATH"] = f"{checkout}:{site}"
    project.env["MOE_HARNESS_ENGINE_PYTHON"] = str(cpu_engine_folder() / "bin/python")
    project.register(model="Model('a/b', args=['--dtype=float32', '--max-total-tokens=4096'])")

    def changes(out, **env):
        project.run("run", "--runner=cpu", f"--out={out}", **env)
        found = json.loads(project.run("diff", "green", out, "--json").stdout)["changes"]
        return [(change["kind"], change["name"]) for change in found]

    changes("green")
    assert str(checkout) in (project.root / "green/results.json").read_text()
    assert changes("again") == []
    commit(checkout)
    later = ("engine", "commit")

    assert changes("variable", OMP_WAIT_POLICY="PASSIVE") == [
        ("variable", "OMP_WAIT_POLICY"),
        later,
    ]

    project.write(repository / "refs/main", "2" * 40)
    assert changes("revision") == [("model", "revision"), later]
    project.write(repository / "refs/main", "1" * 40)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDS_MEMORY], **pipes) as other:
        other.stdout.readline()
        assert changes("memory") == [("memory", "free on the host before the weights"), later]

    defaults = checkout / "sglang/srt/arg_groups/pipeline.py"
    source = defaults.read_text()
    defaults.write_text(source.replace("max_prefill_tokens=16384", "max_prefill_tokens=8192"))
    assert changes("default") == [("flag", "max_prefill_tokens"), later]
    defaults.write_text(source)

    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site]
    subprocess.run([*pip, "transformers<5.19"], check=True)
    assert changes("package") == [("package", "transformers"), later]
