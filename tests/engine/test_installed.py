"""The package as a user gets it: installed outside the checkout, in a project of their own."""

import pytest

from installed import git_url, install, wheel
from smoke_suite import assert_smoke_suite_passed
from support import SAME_TOKENS

pytestmark = pytest.mark.engine

OWN_TEST = """
    def test_mine(server):
        assert len(server.generate("Hi", 5, ignore_eos=True).token_ids) == 5
        assert server.chat("Hi", max_tokens=4)
"""


def test_the_wheel_runs_the_smoke_suite_and_two_workers_start_each_variant_once(
    project, tmp_path_factory
):
    install(project, wheel, tmp_path_factory.mktemp("installed"))
    variants = ["TP2", "TP2+DP2+MTP"]
    project.run(
        "run", "--suite=smoke", "--runner=cpu", "-n2", *(f"--variant={v}" for v in variants)
    )

    assert_smoke_suite_passed(project, variants)
    project.run("report")
    assert "8 passed" in (project.root / "report.html").read_text()


def test_the_wheel_serves_prefill_and_decode_apart(project, private_network, tmp_path_factory):
    install(project, wheel, tmp_path_factory.mktemp("installed"))
    variant = "Disaggregated(prefill=Variant(), decode=Variant())"
    project.register(variant, SAME_TOKENS + "    checks.parity(server)\n")
    project.run("run", "--runner=cpu", "--engine-arg=--api-key=a-key-for-every-role")

    assert project.outcomes() == {"test_tokens[P-TP1_D-TP1]": "passed"}
    assert project.attempts()[0]["ttft_ms"] > 0
    assert not private_network.listening_ports()


def test_an_install_from_git_finds_the_smoke_suite(project, tmp_path_factory):
    install(project, git_url, tmp_path_factory.mktemp("installed"))
    script = project.run("run", "--suite=smoke", "--runner=cpu", "--dry-run").stdout
    assert "# registered/smoke/test_tiny_moe.py[TP2+DP2+MTP] on cpu" in script


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_runs_the_smoke_test_and_a_users_own(project, source, tmp_path_factory):
    install(project, source, tmp_path_factory.mktemp("installed"))
    project.register("Variant(name='mine')", OWN_TEST, suite="smoke")
    project.run("run", "--suite=smoke", "--runner=cpu", "--variant=TP2", "--variant=mine", "-n2")

    assert {result["id"]: result["outcome"] for result in project.results().values()} == {
        "registered/test_a.py::test_mine[mine]": "passed",
        "registered/smoke/test_tiny_moe.py::test_greedy_output_equals_transformers[TP2]": "passed",
        "registered/smoke/test_tiny_moe.py::test_drafts_are_accepted_only_with_mtp[TP2]": "passed",
        "registered/smoke/test_tiny_moe.py::test_parity[TP2]": "passed",
        "registered/smoke/test_tiny_moe.py::test_speed[TP2]": "passed",
    }
    project.run("ep", "check", "--runner=cpu", "--ranks=2", "--mode=bf16")
    project.run("report")
    assert "5 passed" in (project.root / "report.html").read_text()
