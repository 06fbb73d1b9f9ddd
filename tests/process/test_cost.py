"""Each lease's phases, as real processes go through them."""

import json
import shutil
import sys
import time

from harness.core.usage import PHASES
from sglang_files import write_launching
from support import GENERATES, WAITS, wait_until, waiting_line

# The server runs it as it starts, and it goes through each phase for a second.
SLOW_START = """
import subprocess, sys, time

if "--tp-size" in sys.orig_argv:
    time.sleep(1)
    subprocess.run(["./nvcc", "3"])
    print("Capture target decode CUDA graph begin.", flush=True)
    time.sleep(1)
    print("Capture target decode CUDA graph end.", flush=True)
"""
SERVES = """
class TestA(unittest.TestCase):
    def test_it(self):
        process = popen_launch_server("../model", other_args=["--fault=long-load"])
        kill_process_tree(process.pid)
"""


def leases(project):
    return json.loads((project.out / "results.json").read_text())["leases"]


def phases_of(lease, at_least_s):
    return {phase for phase, seconds in lease["phases_s"].items() if seconds >= at_least_s}


def test_every_phase_gets_its_time(box):
    shutil.copy(shutil.which("sleep"), box.root / "nvcc")
    site = box.write("site/sitecustomize.py", SLOW_START).parent
    box.env["PYTHONPATH"] += f":{site}"
    box.register("Variant(tp=4, args=['--fault=leak'])", "def test_it(server): time.sleep(1)")
    box.write("runners/8-gpu-h200.toml", "release_timeout_s = 3")
    box.write("used_gib", "30")
    process = box.start("run")
    wait_until(lambda: list(box.root.glob("leases/ports-*")))
    time.sleep(1)
    box.write("used_gib", "0.5")
    box.finish(process)
    (lease,) = leases(box).values()
    assert (lease["gpus"], lease["is_released"]) == (4, True)
    assert phases_of(lease, 0.5) == set(PHASES)


def test_a_wait_for_another_jobs_gpus_costs_nothing(box):
    box.register("Variant(tp=8)", WAITS)
    first = box.start("run", "--out=first")
    box.wait_for_servers(1, first)
    second = box.start("run")
    waiting_line(second)
    time.sleep(1)
    box.write("go", "")
    box.finish(first)
    box.finish(second)
    (lease,) = leases(box).values()
    assert lease["queued_s"] >= 1


def test_the_report_counts_a_retry_and_finds_the_server_that_two_files_start(box):
    box.register("Variant(tp=2)", name="test_a")
    box.register("Variant(tp=2, name='other')", name="test_b")
    decode = "Variant(args=['--fault=long-load'])"
    pair = f"Disaggregated(prefill=Variant(tp=2), decode={decode}, name='PD')"
    box.register(f"Variant(args=['--once=port']), {pair}", GENERATES, name="test_c")
    box.run("run", "-n2")
    found = leases(box)
    assert sorted(lease["gpus"] for lease in found.values()) == [1, 1, 2, 2, 3]
    assert "loading" in phases_of(found["registered/test_c/PD/attempt-1"], 3)
    report = box.run("report", "--markdown=-").stdout
    (twice,) = (line for line in report.splitlines() if "Several files start the same" in line)
    assert "test_a.py[TP2]" in twice
    assert "test_b.py[other]" in twice
    assert "It had to be started again" in report


def test_a_server_of_one_of_sglangs_files_is_metered_in_the_files_lease(box):
    box.run("run", write_launching(box.root, SERVES), MOE_HARNESS_ENGINE_PYTHON=sys.executable)
    ((id, _),), (lease,) = box.results().items(), leases(box).values()
    assert (lease["launch"], lease["gpus"]) == (id, 8)
    assert "loading" in phases_of(lease, 3)
