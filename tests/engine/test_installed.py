"""The package as a user gets it: installed outside the checkout, in a project of their own."""

import subprocess
import sys

import pytest

from support import REPO

pytestmark = pytest.mark.engine

OWN_TEST = """
    def test_mine(server):
        assert len(server.generate("Hi", 5, ignore_eos=True).token_ids) == 5
        assert server.chat("Hi", max_tokens=4)
"""


def wheel(folder):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, REPO], check=True
    )
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+file://{REPO}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_runs_the_smoke_test_and_a_users_own(project, source, tmp_path_factory):
    home = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    subprocess.run([*pip, "install", "-q", "--no-compile", source(home)], check=True)
    project.bin = home / "bin"
    project.register("Variant(name='mine')", OWN_TEST, suite="smoke")
    project.run("run", "--suite=smoke", "--runner=cpu", "--variant=TP2", "--variant=mine", "-n2")

    assert {result["id"]: result["outcome"] for result in project.results().values()} == {
        "registered/test_a.py::test_mine[mine]": "passed",
        "registered/smoke/test_tiny_moe.py::test_greedy_output_equals_transformers[TP2]": "passed",
        "registered/smoke/test_tiny_moe.py::test_drafts_are_accepted_only_with_mtp[TP2]": "passed",
        "registered/smoke/test_tiny_moe.py::test_parity[TP2]": "passed",
        "registered/smoke/test_tiny_moe.py::test_speed[TP2]": "passed",
    }
    (kernels,) = home.glob("lib/*/site-packages/harness/shipped/csrc")
    assert {path.name for path in kernels.iterdir()} == {p.name for p in REPO.glob("csrc/*")}
    project.run("ep", "check", "--runner=cpu", "--ranks=2", "--mode=bf16")
    project.run("report")
    assert "5 passed" in (project.root / "report.html").read_text()
