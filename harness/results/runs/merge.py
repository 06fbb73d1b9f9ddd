"""Several runs on one kind of machine, such as a nightly's shards and their reruns, as one."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.core.errors import ExitCode, InputError
from harness.core.progress import ProgressFn
from harness.core.records import Diagnosis, Mode, Result, Run, Selection, ShardPlan, timestamp
from harness.core.runner import CPU
from harness.results.runs.lost import common_plan, is_lost, lost_results
from harness.results.runs.results import exit_code_of, read_results, results_file
from harness.results.runs.settle import settle_parity
from harness.results.runs.stale import why_stale


def merge_runs(
    paths: Sequence[Path],
    out: Path,
    diagnose: Callable[[str], Diagnosis],
    plan: ShardPlan | None,
    say: ProgressFn,
) -> Run:
    """Evidence stays where it is, and the merged run points to it from `out`."""
    present = [path for path in paths if results_file(path).exists()]
    found = sorted(((_read(path, out), path) for path in present), key=lambda p: p[0].started_at)
    runs = []
    for (run, path), why in zip(found, why_stale([run for run, _ in found], plan), strict=True):
        if why:
            say(f"left out {path}: {why}")
        else:
            runs.append(run)
    plan = common_plan(runs, plan)
    if not plan and (absent := [path for path in paths if path not in present]):
        raise InputError(f"{absent[0]} holds no results.json")
    if plan and not runs:
        runner, now = plan.runner or "unknown", timestamp()
        mode: Mode = "cpu" if runner == CPU else "real"
        runs = [Run(runner=runner, mode="solo" if plan.solo else mode, started_at=now)]
    if len(kinds := {f"{run.runner} ({run.mode})" for run in runs}) > 1:
        raise InputError(f"merge each runner and mode apart: these are {', '.join(sorted(kinds))}")
    if plan and plan.runner not in (None, runs[0].runner) and runs[0].mode != "rehearsal":
        raise InputError(f"the plan is for {plan.runner}, and these ran on {runs[0].runner}")
    merged = Run(runner=runs[0].runner, mode=runs[0].mode, started_at=runs[0].started_at)
    merged.selection = _common_selection(runs)
    merged.commit = runs[0].commit
    merged.finished = all(run.finished for run in runs)
    results: dict[str, Result] = {}
    for run in runs:
        merged.attempts |= run.attempts
        merged.leases |= run.leases
        merged.units += [unit for unit in run.units if unit not in merged.units]
        for result in run.results:
            if result.launch and result.launch != result.id and _conclusiveness(result):
                results.pop(result.launch, None)  # an earlier error of the launch as a whole
            results[result.id] = _result_to_keep(results.get(result.id), result)
    merged.results, merged.plan = [r for r in results.values() if not is_lost(r)], plan
    planned = None
    if plan:
        merged.selection = plan.selection
        merged.results += list(lost_results(plan, merged))
        planned = {unit for part in plan.partitions for unit in part.tests}
    # A plan for one variant alone, as in /rerun-test, was never meant to have its baseline.
    settle_parity(merged.results, diagnose, lambda launch: planned is None or launch in planned)
    return merged


def merged_exit_code(run: Run) -> ExitCode:
    """A shard that is missing or was cut short is a failure, whoever's fault that was."""
    if any(result.incomplete for result in run.results):
        return ExitCode.FAILED
    code = exit_code_of(run)
    # A rerun may have cleared the failure that kept these from running.
    has_gaps = any(r.outcome == "not-run" and not r.is_waiting for r in run.results)
    if code == ExitCode.OK and has_gaps:
        return ExitCode.FAILED
    return code


def _common_selection(runs: Sequence[Run]) -> Selection | None:
    first = runs[0].selection
    if all(run.selection == first for run in runs):
        return first
    return None


def _result_to_keep(earlier: Result | None, later: Result) -> Result:
    """A rerun wins unless it is less conclusive. A pass after a failure is flaky."""
    if earlier is None or (earlier.incomplete and later.outcome == "skipped"):
        return later
    if _conclusiveness(later) < _conclusiveness(earlier):
        return earlier
    has_failed = earlier.outcome in ("failed", "quarantined") and not earlier.is_waiting
    later.flaky |= has_failed and (later.outcome == "passed" or later.is_waiting)
    return later


def _conclusiveness(result: Result) -> int:
    if result.is_waiting or result.outcome in ("passed", "failed", "quarantined"):
        return 2
    if result.outcome == "error":
        return 1
    return 0


def _read(path: Path, out: Path) -> Run:
    file, run = results_file(path), read_results(path)

    def moved(folder: str) -> str:
        return os.path.relpath(file.parent / folder, out)

    for attempt in run.attempts.values():
        attempt.folder = moved(attempt.folder)
    run.attempts = {attempt.folder: attempt for attempt in run.attempts.values()}
    run.leases = {moved(folder): usage for folder, usage in run.leases.items()}
    for result in run.results:
        result.servers = list(map(moved, result.servers))
        result.leases = list(map(moved, result.leases))
        result.earlier_leases = list(map(moved, result.earlier_leases))
        if result.attempt:
            result.attempt = moved(result.attempt)
    return run
