"""`compare` with the fake engine. A verdict on speed comes only from metrics that a test states."""

import json
import shutil
import signal
import sys

import pytest

from harness.core.errors import InfrastructureError
from harness.runtime.host.leases import Leases
from sglang_files import add_library, write_launching
from support import FAKES, WAITS, descendants, is_running, slow, wait_until

A = "registered/test_a.py"
STATES_ITS_SPEED = """
def test_speed(server, record_property):
    record_property("metric:output_tps", 90.01 if server.info()["log_requests"] else 100.01)

def test_accuracy(server):
    Path("accuracy-ran").touch()
"""
THEIR_FILE = """
class TestA(unittest.TestCase):
    def test_speed(self):
        process = popen_launch_server("../model", other_args=["--tp-size", 2])
        generate()
        print(f"[METRIC] latency={os.environ.get('LATENCY', '1.01')}")
        kill_process_tree(process.pid)
"""
ORDER = ["before", "after", "before", "after", "after", "before"]


def compare(project, *args, code=0):
    return json.loads(project.run("compare", "--json", *args, code=code).stdout)


def test_a_slower_test_is_a_regression_and_every_start_has_the_same_gpus(box):
    box.register("Variant(tp=2)", STATES_ITS_SPEED)
    args = ["--metric=output_tps", "--after-arg", "--log-requests"]
    leases, gpus = Leases(box.root / "leases", 0.1), [f"GPU-{n}abc" for n in range(8)]
    with leases.hold(gpus[:1], 1, "other", print, port_blocks=0):  # free again from start 2 on
        process = box.start("compare", "--json", f"{A}::test_speed", *args)
        wait_until(box.starts)
    done = box.finish(process, code=1)

    found = json.loads(done.stdout)
    speed, *others = found["metrics"]
    assert (found["verdict"], found["rounds"], speed["name"]) == ("slower", 1, "output_tps")
    assert speed["interval"][0] < speed["ratio"] == pytest.approx(0.9, abs=1e-4)
    assert {"decode_step_ms", "startup_s"} < {m["name"] for m in others if not m["verdict"]}
    assert [start["side"] for start in found["starts"]] == ORDER
    assert ["--log-requests" in s["argv"] for s in box.starts()] == [s == "after" for s in ORDER]
    assert {start["gpus"] for start in box.starts()} == {"1,2"}
    assert all((box.root / start["evidence"] / "server.log").exists() for start in found["starts"])
    assert json.loads((box.out / "compare/1/comparison.json").read_text()) == found
    assert not (box.root / "accuracy-ran").exists()
    lines = [line for line in done.stderr.splitlines() if "/" not in line]  # a path is never cut
    assert max(map(len, lines)) <= 100


@pytest.mark.slow
def test_a_run_that_wants_all_gpus_waits_for_the_last_start(box):
    box.register("Variant(tp=2), Variant(tp=8)")
    comparing = box.start("compare", f"{A}[TP2]", "--after-arg=--log-requests", "--max-rounds=1")
    wait_until(box.starts)
    box.run("run", f"{A}[TP8]")
    comparing.communicate()
    assert [start["gpus"] for start in box.starts()] == [*["0,1"] * 6, "0,1,2,3,4,5,6,7"]


def test_no_other_job_gets_a_reserved_gpu_between_two_leases(tmp_path):
    ours = Leases(tmp_path / "leases", 5)
    (tmp_path / "link").symlink_to("leases")
    theirs = Leases(tmp_path / "link", 0.1)  # under another name, so as another process would be

    def lease(leases, candidates, count):
        with leases.hold(candidates, count, "a job", print, port_blocks=0) as held:
            return held.gpu_uuids

    with ours.reserve(["a", "b", "c"], 2, print):
        assert lease(ours, ["c", "b", "a"], 2) == ("a", "b")
        assert lease(theirs, ["a", "b", "c"], 1) == ("c",)
        with pytest.raises(InfrastructureError, match="no lease on 2 GPU"):
            lease(theirs, ["a", "b", "c"], 2)
    assert lease(theirs, ["a", "b", "c"], 2) == ("a", "b")
    assert lease(ours, ["c"], 1) == ("c",)


def test_a_second_checkout_that_crashes_is_a_regression_and_keeps_its_secrets(box):
    box.register("Variant(env={'FAKE_FAULT': ''})", STATES_ITS_SPEED)
    shutil.copytree(FAKES / "engine", box.root / "change")
    after = ["--after-env=PYTHONPATH=change", "--after-env", "FAKE_FAULT=crash"]
    after += ["--after-env", "HF_TOKEN=Zq7hubZq7", "--after-arg", "--api-key Zq7keyZq7"]
    done = box.run("compare", A, *after, code=1)

    assert "failed: after does not work" in done.stdout
    assert "no such kernel" in done.stdout
    assert f"from {box.root}/change/sglang" in " ".join(done.stdout.split())
    folder = "out/compare/1/after/registered/test_a/TP1/attempt-1"
    assert f"PYTHONPATH={box.root}/change moe-harness repro {folder}" in done.stdout
    assert not (box.root / "accuracy-ran").exists()
    saved = "".join(path.read_text() for path in box.out.rglob("*") if path.is_file())
    assert "Zq7" not in saved + done.stdout + done.stderr


def test_a_failure_of_before_is_bad_input(box):
    box.register()
    python = box.write("tools/python", f'#!/bin/sh\nFAKE_FAULT=crash exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    done = box.run("compare", A, "--before-python=tools/python", code=2)
    assert "ERROR: before fails" in done.stderr
    assert "no such kernel" in done.stderr
    assert len(box.starts()) == 1


def test_ctrl_c_reports_what_it_has_and_leaves_nothing(box):
    box.register(body=WAITS)
    process = box.start("compare", A, "--run-tests", "--json")
    box.wait_for_servers(1, process)
    children = descendants(process)
    process.send_signal(signal.SIGINT)

    found = json.loads(box.finish(process, code=130).stdout)
    assert (found["verdict"], found["finished"]) == ("unclear", False)
    assert children
    assert not any(map(is_running, children))
    assert box.held_leases() == []


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        ([A], 2, f"has 2 launches; name one, such as '{A}[TP1]'"),
        ([A, "--after-env=PYTHONPATH=typo"], 2, "after: PYTHONPATH names typo, which does not"),
        ([A, "--after-env=X"], 2, "NAME=VALUE"),
        ([A, "--before-arg", "--tp=2"], 2, "before: --tp cannot be given"),
        slow([A, "--after-env=CUDA_VISIBLE_DEVICES=3"], 2, "the harness leases the GPUs"),
        slow([A, "--after-python=nowhere"], 2, "after: the engine's Python nowhere is not"),
        slow([A, "--tolerance=0"], 2, "must be a percentage"),
        slow([f"{A}[TP1]", "--runner=8-gpu-b200"], 5, "needs 8-gpu-h200"),
    ],
)
def test_bad_input_gets_one_line_and_starts_nothing(box, args, code, cause):
    box.register("Variant(), Variant(tp=2)")
    assert cause in box.refusal("compare", *args, code=code)
    assert box.starts() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "name", "option", "mode"),
    [
        ("Variant(tp=8)", "TP8", "--solo", "solo"),
        ("Variant(tp=2)", "TP2", "--rehearse", "rehearsal"),
        (
            "Disaggregated(prefill=Variant(), decode=Variant(), name='PD')",
            "PD.decode",
            "--solo",
            "solo",
        ),
    ],
)
def test_every_mode_times_its_steps(box, variant, name, option, mode):
    box.register(variant, STATES_ITS_SPEED)
    if mode == "solo":
        box.use_fake_solo_rank()
    # The fake's times are this machine's noise, so either verdict may come.
    process = box.start("compare", "--json", f"{A}[{name}]", option, "--max-rounds=1")
    found = json.loads(process.communicate()[0])
    (decode,) = (metric for metric in found["metrics"] if metric["name"] == "decode_step_ms")
    assert (found["id"], found["mode"], found["rounds"]) == (f"{A}[{name}]", mode, 1)
    assert decode["before"] > 0
    assert decode["verdict"]
    assert [start["side"] for start in found["starts"]] == ORDER
    assert process.returncode == (found["verdict"] == "slower")


@pytest.mark.slow
def test_a_launch_in_one_of_sglangs_files_with_and_without_its_tests(box):
    add_library(box.root)
    box.env["PATH"] = f"{box.bin}:{box.env['PATH']}"  # such a file runs in python3
    file = write_launching(box.root, THEIR_FILE)
    found = compare(box, file, "--after-arg=--fault=crash", code=1)
    assert (found["id"], found["verdict"]) == (f"{file}[TestA.test_speed]", "failed")
    assert found["starts"][0]["metrics"].keys() >= {"decode_step_ms", "prefill_step_ms"}

    found = compare(
        box, f"{file}[TestA.test_speed]", "--run-tests", "--after-env=LATENCY=2.02", code=1
    )
    latency = found["metrics"][0]
    assert (latency["name"], latency["verdict"]) == ("latency", "slower")
    assert latency["ratio"] == pytest.approx(2)
