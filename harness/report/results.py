"""results.json and junit.xml, rewritten as each test finishes."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from harness.report.junit import write_junit
from harness.report.spare_room import write_with_spare_room
from harness.spec.errors import ExitCode
from harness.spec.files import read_record, write_json
from harness.spec.records import Attempt, Result, Run

UNFINISHED = "the run ended before this test finished"


def is_pending(result: Result) -> bool:
    return result.outcome == "not-run" and result.message == UNFINISHED


def save_results(run: Run, out: Path) -> Run:
    """Write the run as it would stand if it ended now, and return that."""
    for folder in {result.attempt for result in run.results if result.attempt}:
        with suppress(OSError):
            text = (out / folder / "attempt.json").read_bytes()
            run.attempts[folder] = msgspec.json.decode(text, type=Attempt)
    results = list(run.results)
    # Without an error, a killed run would read as a pass with some skips.
    pending = next((n for n, result in enumerate(results) if is_pending(result)), None)
    if pending is not None and not run.finished:
        results[pending] = replace(results[pending], outcome="error")
    snapshot = replace(run, results=results)
    out.mkdir(parents=True, exist_ok=True)
    write_with_spare_room(out, lambda: write_results(snapshot, out))
    return snapshot


def results_file(path: Path) -> Path:
    """`path` may be a run's folder, or its junit.xml."""
    if path.suffix == ".xml":
        return path.with_name("results.json")
    return path / "results.json" if path.is_dir() else path


def read_results(path: Path) -> Run:
    return read_record(results_file(path), Run)


def set_results_aside(out: Path) -> None:
    """Or a run that never gets to a test would leave the last run's pass for CI to find."""
    for name in ("results.json", "junit.xml"):
        with suppress(OSError):
            (out / name).replace(out / f"{name}.previous")


def write_results(run: Run, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    write_json(out / "results.json", run)
    write_junit(run, out / "junit.xml")


def exit_code_of(run: Run) -> ExitCode:
    outcomes = {result.outcome for result in run.results}
    if "error" in outcomes:
        return ExitCode.INFRASTRUCTURE
    if "failed" in outcomes:
        return ExitCode.FAILED
    has_run = outcomes & {"passed", "quarantined"} or any(r.is_waiting for r in run.results)
    return ExitCode.OK if has_run else ExitCode.NOTHING_SELECTED
