"""Machines that are slow or partly broken cost only the tests that they must."""

import signal

import pytest

from sglang_files import write_theirs
from support import GENERATES, WAITS, descendants, is_running, wait_until

GB300 = {"FAKE_CARD": "NVIDIA GB300:284208", "FAKE_GPUS": "4"}
LEAKS = "Variant(name='leaks', args=['--fault=leak'])"
RETURNS_MEMORY = "def test_a_moment_later():\n    Path('used_gib').unlink()\n"


def test_a_server_gets_the_time_to_exit(box):
    box.register("Variant(args=['--fault=slow-exit'])")
    box.run("run")
    assert "exited in good order" in next(box.out.rglob("server.log")).read_text()


def test_a_cancelled_run_has_its_results_before_the_teardown_and_a_second_signal_ends_that(box):
    box.write("runners/8-gpu-h200.toml", "exit_timeout_s = 600")
    box.register("Variant(args=['--fault=stubborn'])", GENERATES + WAITS)
    box.wait_for_servers(1, harness := box.start("run"))
    family, log = descendants(harness), next(box.out.rglob("server.log"))
    (box.out / "results.json").unlink()
    harness.send_signal(signal.SIGINT)
    wait_until(lambda: "stopping every process" in log.read_text())
    assert list(box.outcomes().values()) == ["passed", "error"]

    harness.send_signal(signal.SIGTERM)
    harness.communicate(timeout=30)
    wait_until(lambda: not any(map(is_running, family)))


def test_memory_that_returns_late_costs_no_test(box):
    box.write("runners/8-gpu-h200.toml", "release_timeout_s = 0.2")
    box.register(LEAKS)
    box.register(body=RETURNS_MEMORY, name="test_b")
    box.register(name="test_c")
    assert "[leaks]: GPU memory had not returned" in box.run("run").stdout
    assert set(box.outcomes().values()) == {"passed"}


def test_each_launch_looks_again_after_one_was_refused(box):
    box.write("runners/8-gpu-h200.toml", "release_timeout_s = 0.2")
    box.register(f"{LEAKS}, Variant(name='refused')")
    box.register(body=RETURNS_MEMORY, name="test_b")
    box.register("Variant(name='later')", name="test_c")
    box.run("run", code=3)
    outcomes = box.outcomes()
    assert outcomes["test_generates[refused]"] == "not-run"
    assert outcomes["test_generates[later]"] == "passed"


def test_each_of_sglangs_files_looks_again_too(box):
    box.write("runners/8-gpu-h200.toml", "release_timeout_s = 0.2")
    box.write("used_gib", "30")
    for name in ("test_a.py", "test_b.py"):
        write_theirs(box.root, name, 'register_cuda_ci(5, "s")')
    box.run("run", "test/registered", code=3)
    assert ["still in use" in result["message"] for result in box.results().values()] == [True] * 2


def test_on_grace_only_what_processes_hold_counts(box):
    box.write("runners/4-gpu-gb300.toml", "release_timeout_s = 0.2")
    box.write("used_gib", "12")
    box.register(f"{LEAKS}, Variant(tp=4)", runners=["4-gpu-gb300"])
    assert "GPU memory" not in box.run("run", **GB300).stdout

    box.write("holders", "4000000")
    assert "GPU 0 has 30.0 GiB held by pid 4000000" in box.run("run", code=3, **GB300).stdout


def test_a_load_that_advances_outlasts_its_limit_up_to_a_cap(box):
    box.register(
        ", ".join(f"Variant(name='{n}', args=['--fault={n}-load'])" for n in ("long", "endless"))
    )
    assert "got more than its 2 s" in box.run("run", "--start-timeout=2", code=1).stdout
    assert box.outcomes()["test_generates[long]"] == "passed"
    assert "not ready in 8 s" in box.results()["test_generates[endless]"]["details"]


@pytest.mark.parametrize(
    "selection", [{}, {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}], ids=["all", "selected"]
)
def test_a_lost_gpu_stops_only_the_launches_that_need_it(box, selection):
    box.env |= selection | {"FAKE_LOST": "1"}
    box.register("Variant(tp=2), Variant(tp=8)")
    box.run("run", "--variant=TP2")
    assert box.attempts()[0]["gpus"] == ["GPU-0abc", "GPU-2abc"]
    assert box.starts()[0]["gpus"] == "0,1"  # as CUDA counts them
    assert box.refusal("run", code=3).endswith("NVML cannot open GPU 1 (GPU is lost)")


def test_a_machine_whose_only_gpu_is_lost_is_no_cpu_runner(box):
    box.register()
    assert "GPU 0 (GPU is lost)" in box.refusal("run", code=3, FAKE_GPUS="1", FAKE_LOST="0")
