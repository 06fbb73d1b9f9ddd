"""Whatever ends a run, it leaves no process and no lease, and keeps its results."""

import os
import signal

import pytest

from support import GENERATES, WAITS, descendants, is_running, wait_until, waiting_line


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_a_signal_leaves_nothing_behind(box, ending, workers):
    box.register("Variant(tp=2), Variant(tp=4)", GENERATES + WAITS)
    harness = box.start("run", "-n", workers)
    box.wait_for_servers(workers or 1, harness)
    wait_until(lambda: list(box.outcomes().values()).count("passed") == (workers or 1))
    family = descendants(harness)
    assert box.held_leases()

    # A terminal sends Ctrl-C to the whole group; a CI runner may signal only the one process.
    (os.killpg if ending == signal.SIGINT else os.kill)(harness.pid, ending)
    result = box.finish(harness, -ending if ending == signal.SIGKILL else 128 + ending)
    assert "--full-trace" not in result.stdout

    wait_until(lambda: not any(map(is_running, family)))
    assert box.held_leases() == []
    assert box.outcomes()["test_generates[TP2]"] == "passed"
    assert box.junit().errors == 1


def test_the_lease_outlives_a_killed_harness_until_its_server_is_gone(box):
    box.write("runners/8-gpu-h200.toml", "exit_timeout_s = 3")
    box.register("Variant(tp=8, args=['--fault=stubborn'])", WAITS)
    harness = box.start("run")
    box.wait_for_servers(1, harness)
    (server,) = [process for process in descendants(harness) if "--port" in process.cmdline()]
    harness.kill()
    harness.wait()

    assert (is_running(server), len(box.held_leases())) == (True, 9)
    wait_until(lambda: not box.held_leases())
    assert not is_running(server)


def test_two_invocations_never_share_a_gpu_or_a_port(box):
    box.register("Variant(tp=4)", WAITS)
    first, second = (box.start("run", f"--out=out{n}") for n in (1, 2))
    box.wait_for_servers(2, first, second)
    third = box.start("run", "--out=out3")
    assert "waiting for 4 GPU(s); held by registered/test_a.py[TP4]" in waiting_line(third)
    one, two = box.starts()
    box.write("go", "")
    for process in (first, second, third):
        box.finish(process)

    assert sorted([one["gpus"], two["gpus"]]) == ["0,1,2,3", "4,5,6,7"]
    assert one["port"] != two["port"]
    assert len(box.starts()) == 3


@pytest.mark.parametrize("workers", [0, 1])
def test_memory_that_never_returns_stops_the_run_with_one_error(box, workers):
    box.write("runners/8-gpu-h200.toml", "release_timeout_s = 0.2")
    box.register("Variant(args=['--fault=leak']), Variant(tp=2), Variant(tp=4)")
    result = box.run("run", "-n", workers, code=3)

    assert list(box.outcomes().values()) == ["passed", "not-run", "not-run", "error"]
    assert "2 not run: " in result.stdout
    assert "[TP1]: GPU memory had not returned 0.2 s after the end: GPU 0 has 40" in result.stdout
    assert result.stdout.count("still in use before the start") == 1
    assert (len(box.starts()), box.junit().errors, box.junit().failures) == (1, 1, 0)


def test_nothing_starts_on_a_busy_gpu(box):
    box.write("runners/8-gpu-h200.toml", "release_timeout_s = 0.2")
    box.write("used_gib", "30")
    box.register()
    result = box.run("registered", program="pytest", code=3)

    assert "still in use before the start" in result.stdout
    assert box.starts() == []
    assert '"gpu.0.used_gib": 30' in next(box.out.rglob("host.json")).read_text()


def test_a_stopped_supervisor_clears_up_after_a_killed_harness(box):
    box.register(body=WAITS)
    box.wait_for_servers(1, harness := box.start("run"))
    supervisor, *family = descendants(harness)
    supervisor.suspend()
    harness.kill()
    wait_until(lambda: not any(map(is_running, (supervisor, *family))))
    assert box.held_leases() == []
