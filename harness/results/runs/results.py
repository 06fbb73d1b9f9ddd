"""A run's files: results.json, junit.xml, and the journal of what they do not hold yet."""

import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from harness.core.attempt_folders import USAGE_FILE, AttemptFolder
from harness.core.errors import ExitCode, InputError
from harness.core.files import MAX_RECORD_MIB, read_bytes, read_record
from harness.core.links import this_run_url
from harness.core.outputs import (
    check_not_set_aside,
    check_output,
    encode_json,
    previous_of,
    write_json,
    write_output,
)
from harness.core.ownership import JOURNAL_HEADING, Kind, is_ours
from harness.core.records import Result, Run
from harness.core.usage import Usage
from harness.results.runs.disk_reserve import write_with_reserve
from harness.results.runs.junit import render_junit
from harness.results.runs.unfinished import KILLED, link_unfinished

_JOURNAL = "results.journal"
_FILES = {"results.json": Kind.RESULTS, "junit.xml": Kind.JUNIT}


def pending_result(id: str, launch: str | None) -> Result:
    """A test's result until it has a verdict. Whoever gives it one clears `incomplete`."""
    message = "the run ended before this test finished"
    return Result(
        id=id, launch=launch, message=message, incomplete="unfinished", url=this_run_url()
    )


def is_pending(result: Result) -> bool:
    return result.outcome == "not-run" and result.incomplete == "unfinished"


def failed_tests(run: Run) -> frozenset[str]:
    return frozenset(result.id for result in run.results if result.outcome == "failed")


def save_results(run: Run, out: Path) -> Run:
    """Write the run as it would stand if it ended now, and return that."""
    for folder in {result.attempt for result in run.results if result.attempt}:
        _load_attempt(run, out, folder)
    _load_leases(run, out)
    snapshot = _as_if_ended(run)
    out.mkdir(parents=True, exist_ok=True)
    write_with_reserve(out, lambda: write_results(snapshot, out))
    return snapshot


def _load_attempt(run: Run, out: Path, folder: str) -> None:
    """With those of its roles."""
    with suppress(InputError):
        attempt = AttemptFolder(out / folder).read_attempt()
        run.attempts[folder] = replace(attempt, folder=folder)
        for role in attempt.roles:
            _load_attempt(run, out, f"{folder}/{role}")


def _load_leases(run: Run, out: Path) -> None:
    launches = {
        folder: result.launch or result.id
        for result in run.results
        for folder in (*result.earlier_leases, *result.leases)
    }
    for folder, launch in launches.items():
        if folder not in run.leases or not run.leases[folder].is_released:
            with suppress(InputError):  # it got no lease, or has only just begun
                usage = read_record(out / folder / USAGE_FILE, Usage)
                run.leases[folder] = replace(usage, launch=launch)


def write_results(run: Run, out: Path) -> None:
    write_json(out / "results.json", run, Kind.RESULTS)
    write_output(out / "junit.xml", render_junit(run), Kind.JUNIT)
    if is_ours(out / _JOURNAL, Kind.JOURNAL):
        (out / _JOURNAL).unlink()


def add_to_journal(result: Result, out: Path) -> None:
    """Unlike a save, this takes the same time however many tests the run has."""
    text = encode_json(result) + b"\n"
    if not (out / _JOURNAL).exists():
        text = JOURNAL_HEADING.encode() + text
    write_output(out / _JOURNAL, text, Kind.JOURNAL, append=True)


def results_file(path: Path) -> Path:
    """`path` may be a run's folder, or its junit.xml."""
    if path.suffix == ".xml":
        return path.with_name("results.json")
    if path.is_dir():
        return path / "results.json"
    return path


def is_folder_of(folder: Path, run: Path) -> bool:
    return results_file(run).parent.resolve() == folder.resolve()


def read_results(path: Path) -> Run:
    file = results_file(path)
    check_not_set_aside(file)
    run, out = read_record(file, Run), file.parent
    if run.finished:
        return run
    if is_ours(out / _JOURNAL, Kind.JOURNAL):
        run = _with_journal(run, out / _JOURNAL)
    link_unfinished(run.results, out, run.started_at, KILLED)
    for folder in {result.attempt for result in run.results if result.attempt} - set(run.attempts):
        _load_attempt(run, out, folder)
    _load_leases(run, out)
    return replace(run, results=[_with_engine(result, run) for result in run.results])


def _with_journal(run: Run, journal: Path) -> Run:
    newer = {}
    for line in read_bytes(journal, MAX_RECORD_MIB).splitlines()[1:]:
        with suppress(msgspec.DecodeError):  # a kill can leave half a line
            result = msgspec.json.decode(line, type=Result)
            newer[result.id] = result
    run.results = [newer.get(result.id, result) for result in run.results]
    for result in run.results:
        if result.incomplete == "unfinished":
            result.outcome = "not-run"
    return _as_if_ended(run)


def check_results_folder(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"cannot write to {out}: it is not a folder")
    previous = {f"{name}.previous": kind for name, kind in _FILES.items()}
    for name, kind in (_FILES | previous | {_JOURNAL: Kind.JOURNAL}).items():
        if (out / name).exists() and not (out / name).is_file():
            raise InputError(f"{out / name} is not a plain file; move it, or give another --out")
        check_output(out / name, kind)


def set_results_aside(out: Path) -> None:
    """Rename the last results, so that CI cannot take them for those of a run that ends early."""
    for name, kind in _FILES.items():
        previous = previous_of(out / name)
        if is_ours(out / name, kind) and (not previous.exists() or is_ours(previous, kind)):
            with suppress(OSError):
                shutil.move((out / name).resolve(), previous.resolve())
    check_results_folder(out)
    with suppress(OSError):
        (out / _JOURNAL).unlink()


def exit_code_of(run: Run) -> ExitCode:
    outcomes = {result.outcome for result in run.results}
    if "error" in outcomes:
        return ExitCode.INFRASTRUCTURE
    if "failed" in outcomes:
        return ExitCode.FAILED
    if outcomes & {"passed", "quarantined"} or any(result.is_waiting for result in run.results):
        return ExitCode.OK
    return ExitCode.NOTHING_SELECTED


def _with_engine(result: Result, run: Run) -> Result:
    attempt = run.attempts.get(result.attempt or "")
    if attempt and attempt.engine:
        return replace(result, engine=attempt.engine)
    return result


def _as_if_ended(run: Run) -> Run:
    results = [_with_engine(result, run) for result in run.results]
    # Without an error, a killed run would read as a pass with some skips.
    pending = next((n for n, result in enumerate(results) if is_pending(result)), None)
    if pending is not None and not run.finished:
        results[pending] = replace(results[pending], outcome="error")
    return replace(run, results=results)
