"""Each fault, injected into real SGLang, gets the right category and the right rank."""

import json
import os
import shutil
import signal
import socket
from contextlib import suppress

import psutil
import pytest

from harness.engines.command import CPU_ENGINE_ENV
from harness.runtime.provision.cpu_engine import cpu_engine_folder, install_cpu_engine, with_shim
from harness.runtime.provision.tiny_moe import make_tiny_moe
from support import descendants, is_running, slow, wait_until

pytestmark = pytest.mark.engine

KEEPS_ASKING = """
def test_blocked(server):
    Path("waiting-1").touch()
    while True:
        server.generate("Hi", 1000, ignore_eos=True)
"""
START_S = 1200


def find_process(harness, title):
    def look():
        assert harness.poll() is None, harness.communicate()
        with suppress(psutil.Error):
            return next((p for p in descendants(harness) if title in p.cmdline()[:1]), None)

    return wait_until(look, START_S)


def only_diagnosis(project):
    (result,) = project.results().values()
    return result["diagnosis"]


@pytest.mark.parametrize(
    ("variant", "title", "fault", "is_serving", "category"),
    [
        slow("tp=2", "TP1", signal.SIGKILL, True, "rank-died"),
        slow("replicas=2", "DP1", signal.SIGKILL, True, "rank-died"),
        ("tp=2", "TP1", signal.SIGSTOP, True, "stall"),
        slow("tp=2", "TP1", signal.SIGSTOP, False, "stall"),
    ],
    ids=["killed rank", "killed replica", "stopped in service", "stopped in start-up"],
)
def test_a_lost_rank(project, variant, title, fault, is_serving, category):
    project.register(f"Variant({variant})", KEEPS_ASKING)
    harness = project.start("run", "--runner=cpu")
    victim = find_process(harness, f"sglang::scheduler_{title}")
    if is_serving:
        project.wait_for_servers(1, harness, timeout_s=START_S)
    family = descendants(harness)
    victim.send_signal(fault)
    result = project.finish(harness, code=1)

    diagnosis = only_diagnosis(project)
    assert (diagnosis["category"], diagnosis["rank"]) == (category, 1)
    assert ("while serving" if is_serving else "during start-up") in result.stdout
    assert [suspect["pid"] for suspect in project.attempts()[0]["suspects"]] == [victim.pid]
    assert not any(map(is_running, family))
    later = json.loads(project.run("diagnose", "--json", project.out, code=1).stdout)
    assert (later["category"], later["rank"]) == (category, 1)


@pytest.mark.slow
def test_a_rank_killed_before_it_has_a_title_is_named(project):
    project.register("Variant(tp=2)")
    harness = project.start("run", "--runner=cpu")

    def second_rank():
        assert harness.poll() is None, harness.communicate()
        with suppress(psutil.Error):
            spawned = [p for p in descendants(harness) if "spawn_main" in " ".join(p.cmdline())]
            return sorted(spawned, key=lambda process: (process.create_time(), process.pid))[1:2]

    wait_until(second_rank, START_S)[0].kill()
    project.finish(harness, code=1)
    diagnosis = only_diagnosis(project)
    assert (diagnosis["category"], diagnosis["rank"]) == ("rank-died", 1)


@pytest.mark.slow
def test_a_taken_port_is_named_and_retried(project):
    project.register()
    harness = project.start("run", "--runner=cpu")
    url = wait_until(lambda: next((a["url"] for a in project.attempts()), None), START_S)
    with socket.socket() as squatter:  # bound but not listening, so only SGLang can find out
        squatter.bind(("127.0.0.1", int(url.rpartition(":")[2])))
        project.finish(harness)

    first, second = project.attempts()
    assert (first["diagnosis"]["category"], second["state"]) == ("port-in-use", "stopped")
    assert "loading weights" not in first["phases_s"]
    assert first["diagnosis"]["evidence"][0]["source"].endswith("server.log")
    assert [result["flaky"] for result in project.results().values()] == [True]


@pytest.mark.slow
def test_a_bad_flag(project):
    project.register("Variant(args=['--no-such-flag'])")
    project.run("run", "--runner=cpu", code=1)
    assert only_diagnosis(project)["category"] == "bad-config"


@pytest.mark.slow
def test_errors_are_named_by_the_place_that_raised_them(project):
    install_cpu_engine(print)
    env = CPU_ENGINE_ENV | {"PYTHONPATH": with_shim("")}
    tiny = make_tiny_moe(cpu_engine_folder() / "bin/python", env, print)
    for name in ("cut", "routed"):
        shutil.copytree(tiny, project.root / name)
        project.register(name=f"test_{name}", model=f"Model('./{name}')")
    os.truncate(project.root / "cut/model.safetensors", 100_000)
    config = json.loads((tiny / "config.json").read_text()) | {"num_experts_per_tok": 999}
    project.write("routed/config.json", json.dumps(config))
    project.run("run", "--runner=cpu", code=1)

    cut, routed = (attempt["diagnosis"] for attempt in project.attempts())
    assert (cut["category"], routed["category"]) == ("weight-load", "engine-bug")
    assert "deserializing header" in cut["summary"]
    assert "out of range (topk.py:" in routed["summary"]


@pytest.mark.slow
def test_a_pool_too_small_and_its_replay_from_the_bare_log(project):
    # The pool is sized from the host's free memory, whose drift would hide a tiny model's weights.
    project.register(model="Model('deepseek-ai/DeepSeek-V3')", runners=["8-gpu-h200"])
    project.run("run", "--runner=cpu", "--rehearse", "--mem-fraction-static=0.001", code=1)
    diagnosis = only_diagnosis(project)
    assert (diagnosis["category"], len(project.attempts())) == ("kv-pool-too-small", 1)
    assert "Raise --mem-fraction-static" in diagnosis["advice"]

    log = next(project.out.rglob("server.log"))
    assert json.loads(project.run("repro", "--json", log, code=1).stdout)["reproduced"]


@pytest.mark.slow
def test_watch_names_the_rank_that_never_joins_a_gloo_collective(project):
    install_cpu_engine(print)
    job = """
        import time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        if dist.get_rank() == 2:
            time.sleep(600)
        dist.all_reduce(torch.ones(1))
    """
    torchrun = [cpu_engine_folder() / "bin/torchrun", "--nproc-per-node=4", "--standalone"]
    argv = [*torchrun, "--local-addr=127.0.0.1", project.write("job.py", job)]
    result = project.run(
        "watch", "--json", "--stall=8", "--", *argv, code=1, GLOO_SOCKET_IFNAME="lo"
    )

    report = json.loads(result.stdout)
    assert (report["outcome"], [suspect["rank"] for suspect in report["suspects"]]) == ("hung", [2])
