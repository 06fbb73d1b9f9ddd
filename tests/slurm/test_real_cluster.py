"""Real SGLang on the CPU, across the two nodes of a real Slurm."""

import json
import re
import signal

import pytest

from harness.runtime.provision.cpu_engine import install_cpu_engine
from support import GENERATES, SAME_TOKENS, WAITS, is_running, wait_until

pytestmark = [pytest.mark.slurm, pytest.mark.engine]

START_S = 1200


@pytest.fixture(autouse=True)
def two_nodes(slurm, project):
    install_cpu_engine(print)  # the cluster has no way out
    profile = "gpus = 0\nnodes = 2\nargs = ['--dtype=float32', '--max-total-tokens=4096']"
    project.write("runners/two-nodes.toml", profile)
    project.runners = ["two-nodes"]


def rank_on(slurm, node):
    (rank,) = [p for p in slurm.processes(node) if p.cmdline()[0].startswith("sglang::scheduler")]
    return rank


def test_it_passes_with_a_rank_on_each_node(slurm, project):
    # Not DP attention: its launchers race for the same ports, and these nodes share a network.
    project.register("Variant(tp=2)", GENERATES + WAITS)
    harness = project.start("run", "--runner=two-nodes")
    project.wait_for_servers(1, harness, timeout_s=START_S)
    assert [rank_on(slurm, node).cmdline()[0][-3:] for node in ("alpha", "beta")] == ["TP0", "TP1"]
    project.write("go", "")
    project.finish(harness)

    assert set(project.outcomes().values()) == {"passed"}
    assert project.attempts()[0]["nodes"] == ["alpha", "beta"]
    assert "TP1" in next(project.out.rglob("server.node1.log")).read_text()
    assert not slurm.processes()


@pytest.mark.slow
def test_a_rank_stopped_on_the_second_node_is_named(slurm, project):
    project.register("Variant(tp=2)", WAITS)
    harness = project.start("run", "--runner=two-nodes")
    project.wait_for_servers(1, harness, timeout_s=START_S)
    victim = rank_on(slurm, "beta")
    victim.send_signal(signal.SIGSTOP)
    result = project.finish(harness, code=1)

    assert "TP1 on beta is stopped" in result.stdout
    (suspect,) = project.attempts()[0]["suspects"]
    assert (suspect["pid"], suspect["rank"], suspect["node"]) == (victim.pid, 1, "beta")
    ranks = json.loads(next(project.out.rglob("ranks.json")).read_text())["ranks"]
    assert [(rank["node"], bool(rank["stack"])) for rank in ranks] == [
        ("alpha", True),
        ("beta", True),
    ]
    later = json.loads(project.run("diagnose", "--json", project.out, code=1).stdout)
    assert (later["category"], later["rank"], later["facts"]["node"]) == ("stall", 1, "beta")
    assert not is_running(victim)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["cancelled", "killed"])
def test_the_end_of_the_harness_leaves_no_job_and_no_process(slurm, project, ending):
    project.register("Variant(tp=2)", WAITS)
    harness = project.start("run", "--runner=two-nodes")
    project.wait_for_servers(1, harness, timeout_s=START_S)
    family = slurm.processes()
    assert (list(slurm.jobs().values()), rank_on(slurm, "beta") in family) == (["RUNNING"], True)
    harness.send_signal(ending)
    project.finish(harness, -ending if ending == signal.SIGKILL else 128 + ending)

    wait_until(lambda: not any(map(is_running, family)) and not slurm.jobs())


@pytest.mark.slow
def test_ep_check_spans_the_nodes(slurm, project):
    args = ("ep", "check", "--runner=two-nodes", "--ranks=4")
    assert "torch, 4 processes on the CPU of 2 nodes" in project.run(*args).stdout
    second_node = next(project.out.rglob("server.node1.log")).read_text()
    assert set(re.findall(r'"rank": (\d)', second_node)) == {"2", "3"}

    hung = project.run(*args, "--inject=missing-rank:3", "--stall=4", "--json", code=1)
    (suspect,) = json.loads(hung.stdout)["suspects"]
    assert (suspect["rank"], suspect["node"]) == (3, "beta")


@pytest.mark.slow
def test_prefill_and_decode_get_a_node_each_and_a_key(slurm, project):
    wants_key = "    assert requests.get(f'{server.url}/get_server_info').status_code == 401\n"
    body = f"import requests{SAME_TOKENS}{wants_key}{WAITS}"
    project.register("Disaggregated(prefill=Variant(), decode=Variant())", body)
    harness = project.start("run", "--runner=two-nodes")
    project.wait_for_servers(1, harness, timeout_s=START_S)
    rank_on(slurm, "beta").send_signal(signal.SIGSTOP)
    project.finish(harness, code=1)

    passed, stopped = project.results().values()
    assert passed["outcome"] == "passed"
    assert (stopped["diagnosis"]["role"], stopped["diagnosis"]["facts"]["node"]) == (
        "decode",
        "beta",
    )
    nodes = {attempt["role"]: attempt["nodes"] for attempt in project.attempts()}
    assert (nodes["prefill"], nodes["decode"], nodes["router"]) == (["alpha"], ["beta"], ["alpha"])
