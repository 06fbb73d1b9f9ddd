"""What a night cost, from its runs' records."""

import gzip
from pathlib import Path

import pytest
from msgspec.structs import replace

from harness.core.basis import Basis
from harness.core.memory_record import MemoryFigures, MemoryRecord
from harness.core.records import Attempt, Diagnosis, Result, Run
from harness.core.usage import Usage
from harness.engines.log_lines import Activity
from harness.results.cost.account import Account, LeaseCost
from harness.results.cost.savings import largest_savings
from harness.results.report.digest import digest_of_history, digest_of_runs
from harness.results.runs.results import write_results
from support import LOGS

HOUR = 3600
OOM = Diagnosis(category="gpu-oom", fingerprint="f1")


def usage(launch, gpus=8, **hours):
    phases = {phase: value * HOUR for phase, value in hours.items()}
    return Usage(
        launch=launch, began_at="", gpus=gpus, leased_s=sum(phases.values()), phases_s=phases
    )


def night(day, results, leases, **more):
    run = Run(runner="h200", mode="real", started_at=f"2026-04-0{day}", results=results, **more)
    run.leases = {key: replace(each, began_at=f"{day} {key}") for key, each in leases.items()}
    write_results(run, folder := Path(f"night-{day}"))
    return folder


def result(name, outcome, lease="a", **more):
    diagnosis = None if outcome == "passed" else more.pop("diagnosis", OOM)
    id, launch = f"f.py::{name}[{lease}]", f"f.py[{lease}]"
    return Result(
        id=id, launch=launch, outcome=outcome, diagnosis=diagnosis, leases=[lease], **more
    )


def test_a_failure_is_known_from_its_second_night_and_only_the_last_night_counts(command):
    def cost_of(day, diagnosis):
        results = [result("t", "failed", diagnosis=diagnosis), result("t", "passed", "b")]
        leases = {"a": usage("f.py[a]", loading=1), "b": usage("f.py[b]", 4, loading=2, tests=4)}
        for _ in range(2):  # adding it again changes nothing
            command("history", "add", "--db=h", f"--commit=c{day}", night(day, results, leases))
        return digest_of_history(Path("h"), 45).cost

    assert cost_of(1, OOM).summary.startswith("32.0 GPU-hours in 2 lease(s), of which 0 (0%)")
    cost = cost_of(2, OOM)
    assert cost.summary.startswith("32.0 GPU-hours in 2 lease(s), of which 8.0 (25%)")
    assert [(saving.hours, saving.launches) for saving in cost.savings] == [(8, ["f.py[a]"])]
    assert next(cost.rows()) == (
        "f.py[b]",
        "h200",
        ["4", "1", "0", "8.0", "0", "0", "16.0", "0", "24.0"],
    )
    assert "### Cost of 2026-04-02" in command("report", "--db=h", "--markdown=-")
    assert (
        cost_of(3, Diagnosis(category="stall", fingerprint="f2")).account.known_failure_hours == 0
    )


@pytest.mark.usefixtures("command")
def test_beside_a_passing_test_a_known_failure_costs_only_its_own_time():
    results = [
        result("t", "quarantined", seconds=2 * HOUR, call_seconds=HOUR / 2),
        result("u", "passed"),
    ]
    folder = night(1, results, {"a": usage("f.py[a]", loading=1.5, tests=1)})
    cost = digest_of_runs([folder], None, 45).cost
    assert (cost.account.known_failure_hours, cost.savings[0].hours) == (4, 4)


def test_a_retry_and_the_first_try_of_a_merged_rerun_are_counted_and_named(command):
    leases = {"a1": usage("f.py[a]", loading=1), "a": usage("f.py[a]", loading=2)}
    first = night(1, [result("t", "failed", earlier_leases=["a1"])], leases, finished=True)
    rerun = night(2, [result("t", "passed")], {"a": usage("f.py[a]", tests=1)}, finished=True)
    command("merge", first, rerun, "--out=merged")
    cost = digest_of_runs([Path("merged")], None, 45).cost
    (saving,) = cost.savings
    assert (cost.account.hours(), saving.hours) == (32, 24)
    assert "started again" in saving.advice
    assert digest_of_runs([first, rerun, Path("merged")], None, 45).cost == cost


def test_every_try_of_a_known_failure_counts_as_known(command):
    failed, leases = [result("t", "failed", is_known=True)], {"a": usage("f.py[a]", loading=1)}
    command("merge", night(1, failed, leases), night(2, failed, leases), "--out=merged", code=1)
    assert digest_of_runs([Path("merged")], None, 45).cost.account.known_failure_hours == 16


@pytest.mark.usefixtures("command")
@pytest.mark.parametrize(("headroom_gib", "savings"), [(-2, 1), (2, 0)])
def test_an_oom_that_the_planner_predicted_is_a_saving(headroom_gib, savings):
    attempt = Attempt(launch="f.py[a]", variant="a", model="m", runner="h200", mode="real")
    attempt.memory = MemoryRecord(
        fraction=0.9,
        basis=Basis(model="m", flags=[], gpu="H200"),
        predicted=MemoryFigures(headroom_gib=headroom_gib),
        outcome="oom",
    )
    folder = night(
        1, [result("t", "failed")], {"a": usage("f.py[a]", loading=1)}, attempts={"a": attempt}
    )
    found = digest_of_runs([folder], None, 45).cost.savings
    assert ["`audit`" in saving.advice for saving in found] == [True] * savings


def test_the_five_largest_savings_come_first_and_count_no_hour_twice():
    def lease(launch, server=None, known_h=0, **hours):
        return LeaseCost(usage(launch, 1, **hours), "h200", known_h * HOUR, server=server)

    leases = [
        lease("a.py[x]", "same", loading=3, compiling=2, tests=1),
        lease("b.py[x]", "same", loading=3, compiling=2, tests=1),
        lease("c.py[x]", known_h=9, compiling=9),
        lease("d.py[x]", graphs=4, tests=1),
        lease("e.py[x]", waiting=1 + 30 / HOUR),
        lease("f.py[x]", teardown=0.5),
        lease("g.py[x]", "other", loading=7, tests=9),
    ]
    savings = largest_savings(Account(leases))
    assert [(round(saving.hours, 6), saving.launches) for saving in savings] == [
        (9, ["c.py[x]"]),
        (5, ["a.py[x]", "b.py[x]"]),
        (3, ["d.py[x]"]),
        (2, ["a.py[x]"]),
        (1, ["e.py[x]"]),
    ]


def test_hours_on_a_cpu_are_never_added_to_gpu_hours():
    cpu, gpu = LeaseCost(usage("a", 0, tests=1), "cpu"), LeaseCost(usage("b", tests=1), "h200")
    assert (Account.of([cpu]).hours(), Account.of([cpu]).unit) == (1, "machine-hours")
    assert (Account.of([cpu, gpu]).hours(), Account.of([cpu, gpu]).unit) == (8, "GPU-hours")


def test_a_real_log_shows_each_capture_from_its_start_to_its_end():
    log = gzip.decompress((LOGS / "h200-0.5.17-tp8-dp8-mtp-healthy.log.gz").read_bytes())
    activity, states = Activity(), [False]
    for line in log.splitlines():
        activity.read(line)
        assert not activity.is_compiling
        if activity.is_capturing != states[-1]:
            states.append(activity.is_capturing)
    assert states == [False, True] * 3 + [False]


def test_compiling_lasts_until_its_bar_is_full_or_the_tuning_is_complete():
    activity = Activity()
    for output, is_compiling in [
        (b"DeepGEMM warmup:  12%|#  | 2/16\r", True),
        (b"[TP1] anything else\n", True),
        (b"DeepGEMM warmup: 100%|###| 16/16\n", False),
        (b"Compiling num tokens (num_tokens=8):   0%|", True),
        (b"Decode batch, #running-req: 1\n", False),
        (b"Running FlashInfer autotune with cache: x\nCapturing batches", True),
        (b"FlashInfer autotune completed.\n", False),
    ]:
        activity.read(output)
        assert activity.is_compiling == is_compiling, output
