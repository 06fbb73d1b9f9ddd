"""`ep` on real gloo, with the CPU engine's torch."""

import json
import shutil
import signal

import pytest

from support import REPO, descendants, is_running, wait_until

pytestmark = pytest.mark.engine

OWN_TESTS = """
    from harness import register_kernels

    pytestmark = register_kernels(runners=["cpu"], suite="kernels")

    def test_wrong(ep):
        ep.check(ranks=[4], inject="flipped-bit:2:combine")

    def test_slip(ep):
        ep.check(rank=[4])

    def test_server(server):
        pass
"""


def soaking(project):
    harness = project.start("ep", "check", "--runner=cpu", "--ranks=2", "--repeat=1000000")
    wait_until(
        lambda: any("Progress" in log.read_text() for log in project.out.rglob("*.log")), 600
    )
    return harness, descendants(harness)


@pytest.mark.slow
def test_the_registered_tests_pass(project):
    shutil.copytree(REPO / "registered/kernels", project.root / "registered/kernels")
    project.run("run", "--runner=cpu", "--suite=nightly-kernels")

    assert project.outcomes() == {
        "test_our_kernels": "skipped",
        "test_torch_distributed": "passed",
        "test_deepep": "skipped",
        "test_speed": "passed",
    }
    check, bench = (json.loads(path.read_text()) for path in sorted(project.out.rglob("ep.json")))
    assert [(t["ranks"], t["run"]) for t in check["tallies"]] == [(2, 19), (4, 19), (8, 19)]
    assert {pair["link"] for pair in bench["rates"]["pairs"]} == {"host"}
    assert project.results()["test_speed"]["metrics"]["bf16_dispatch_gbps"] > 0
    (listed,) = json.loads(project.run("list", "--json").stdout)["tests"]
    assert (listed["variant"], listed["model"], len(listed["items"])) == ("EP", None, 4)


@pytest.mark.slow
def test_a_failure_reaches_the_results_with_its_diagnosis(project):
    project.write("registered/test_own.py", OWN_TESTS)
    project.run("run", "--runner=cpu", code=1)

    results = project.results()
    diagnosis = results["test_wrong"]["diagnosis"]
    assert (diagnosis["category"], diagnosis["rank"]) == ("accuracy", 2)
    assert len(results["test_wrong"]["leases"]) == 1
    assert "test_wrong" in project.run("report", "--markdown=-").stdout.partition("Cost")[2]
    assert "did you mean ranks?" in results["test_slip"]["message"]
    assert "`server` needs" in results["test_server"]["message"]


def test_the_narrowest_shape_passes(project):
    args = ("--runner=cpu", "--ranks=2", "--topk=1", "--hidden=128", "--tokens=3", "--json")
    assert json.loads(project.run("ep", "check", *args).stdout)["tallies"][0]["run"] == 19


@pytest.mark.slow
def test_the_watchdog_names_a_rank_that_never_joins(project):
    args = ("--runner=cpu", "--ranks=4", "--inject=missing-rank:2", "--stall=3", "--json")
    outcome = json.loads(project.run("ep", "check", *args, code=1).stdout)
    assert (outcome["outcome"], outcome["diagnosis"]["rank"]) == ("hung", 2)


def test_a_killed_rank_is_named(project):
    harness, family = soaking(project)
    next(process for process in family if process.environ().get("RANK") == "1").kill()
    assert "rank-died on cpu, rank 1" in project.finish(harness, code=1).stdout
    assert not any(map(is_running, family))


@pytest.mark.slow
def test_the_ranks_listen_on_loopback_and_end_with_the_harness(project):
    harness, family = soaking(project)
    sockets = [each for process in family for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    harness.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, family)) and not project.held_leases())
