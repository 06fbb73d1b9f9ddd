"""Read what `diff` is given, and pair each launch of GREEN with the same one of RED."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.attempt_folders import (
    ATTEMPT_FILE,
    OUTPUT_LOG,
    SERVER_LOG,
    AttemptFolder,
    failed_part,
)
from harness.core.errors import InputError
from harness.core.outputs import check_not_set_aside
from harness.core.records import FAILURES, Attempt, Diagnosis, Result, Run
from harness.diagnose.argument_dump import parse_dump
from harness.diagnose.diagnosis import diagnose_logs
from harness.diagnose.signature import Signature
from harness.diagnose.sources import STDIN, LogReader
from harness.results.changes.conditions import HELD_GIB, IS_CUT_SHORT, Conditions, Topic
from harness.results.changes.evidence import (
    add_held_memory,
    conditions_of,
    is_evidence,
    read_conditions,
)
from harness.results.changes.ranking import Symptom, scored_changes
from harness.results.changes.server_log import LaunchSplitter, LoggedLaunch
from harness.results.runs.results import read_results, results_file

Metrics = dict[tuple[str | None, str], float]  # by the test's or the launch's id, and by name


@dataclass(frozen=True)
class DiffSide:
    name: str
    conditions: Conditions
    metrics: Metrics
    diagnosis: Diagnosis | None

    @property
    def fingerprint(self) -> str | None:
        return self.diagnosis.fingerprint if self.diagnosis else None


@dataclass
class Pairs:
    sides: list[tuple[DiffSide, DiffSide]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_pairs(green: Path, red: Path, signatures: Sequence[Signature]) -> Pairs:
    pairs = Pairs()
    green, red = _attempt_or_itself(green), _attempt_or_itself(red)
    if all(map(_has_records, (green, red))):
        _pair_launches(_launches_in(green, pairs), _launches_in(red, pairs), pairs)
    else:
        _pair_logs(_log_in(green), _log_in(red), signatures, pairs)
    return pairs


def _attempt_or_itself(path: Path) -> Path:
    """A launch's folder stands for its last attempt."""
    if str(path) == STDIN:
        return path
    path.stat()  # so that a mistyped path is not taken for a log
    if path.name == ATTEMPT_FILE and path.is_file():
        return path.parent
    attempts = sorted(filter(is_evidence, path.glob("attempt-*")), key=lambda p: (len(p.name), p))
    if attempts:
        return attempts[-1]
    if path.is_dir() and not _has_records(path):
        check_not_set_aside(results_file(path))
        raise InputError(f"{path} holds no results.json and no attempt; name a run, or a log")
    return path


def _is_run(path: Path) -> bool:
    file = results_file(path)
    return path.exists() and file.name.startswith("results.json") and file.is_file()


def _has_records(path: Path) -> bool:
    return _is_run(path) or is_evidence(path)


def _launches_in(path: Path, pairs: Pairs) -> dict[str, DiffSide]:
    if is_evidence(path):
        side = _side_of_attempt(path)
        return {side.name: side}
    run, out, by_launch = read_results(path), results_file(path).parent, defaultdict(list)
    for result in run.results:
        if result.attempt:
            by_launch[result.launch or result.id].append(result)
    if not by_launch:
        raise InputError(f"{path}: this run started nothing, so there is nothing to compare")
    for name, group in by_launch.items():
        if any(result.incomplete for result in group):
            pairs.notes.append(f"{path} ended before {name} finished")
    if gone := [
        n for n, group in by_launch.items() if not is_evidence(out / str(group[0].attempt))
    ]:
        pairs.notes.append(
            f"{path} no longer has the evidence of {len(gone)} launch(es), so their packages, "
            "host, variables and memory are not compared"
        )
    return {
        name: _side_of_launch(name, results, run, out, pairs) for name, results in by_launch.items()
    }


def _side_of_launch(
    name: str, results: Sequence[Result], run: Run, out: Path, pairs: Pairs
) -> DiffSide:
    chosen = next((result for result in results if result.outcome in FAILURES), results[-1])
    attempt = run.attempts.get(chosen.attempt or "")
    try:
        conditions = conditions_of(chosen, out, attempt)
    except InputError as error:  # one launch must not keep a whole night from being compared
        pairs.notes.append(f"left out what {name} ran with: {error}")
        conditions = {}
    return DiffSide(name, conditions, _metrics(attempt, results), chosen.diagnosis)


def _side_of_attempt(folder: Path) -> DiffSide:
    if not AttemptFolder(folder).has(ATTEMPT_FILE):
        return DiffSide(str(folder), read_conditions(folder), {}, None)
    attempt = AttemptFolder(folder).read_attempt()
    metrics = _metrics(attempt, _results_of(attempt, folder))
    diagnosis = attempt.diagnosis or attempt.test_diagnosis
    return DiffSide(attempt.launch, read_conditions(folder), metrics, diagnosis)


def _results_of(attempt: Attempt, folder: Path) -> list[Result]:
    """Its tests' metrics are in the run's record, if that is still beside it."""
    for name in ("results.json", "results.json.previous"):
        with suppress(InputError, IndexError):
            out = folder.absolute().parents[len(Path(attempt.folder).parts) - 1]
            run = read_results(out / name)
            recorded = run.attempts.get(attempt.folder)
            if recorded and recorded.started_at == attempt.started_at:
                return [result for result in run.results if result.attempt == attempt.folder]
    return []


def _metrics(attempt: Attempt | None, results: Sequence[Result]) -> Metrics:
    metrics: Metrics = {}
    if attempt:
        metrics |= {(attempt.launch, name): value for name, value in attempt.metrics.items()}
    return metrics | {(r.id, name): value for r in results for name, value in r.metrics.items()}


def _pair_launches(green: dict[str, DiffSide], red: dict[str, DiffSide], pairs: Pairs) -> None:
    if len(green) == len(red) == 1:
        (before,), (after,) = green.values(), red.values()
        pairs.sides.append((before, after))
        return
    pairs.sides += [(green[name], side) for name, side in red.items() if name in green]
    if not pairs.sides:
        raise InputError("the two have no launch in common; name two attempts' folders")
    for label, own, other in (("GREEN", green, red), ("RED", red, green)):
        if len(other) > 1 and (alone := [name for name in own if name not in other]):
            pairs.notes.append(f"{len(alone)} launch(es) ran only in {label}, such as {alone[0]}")


def _log_in(path: Path) -> Path:
    """Beside a log, evidence is read as a log too, so that like is compared with like."""
    if _is_run(path):
        raise InputError(f"{path} is a run; to compare with a log, name an attempt's folder in it")
    if is_evidence(path):
        folder = failed_part(path)
        return folder / (SERVER_LOG if AttemptFolder(folder).has(SERVER_LOG) else OUTPUT_LOG)
    return path


def _pair_logs(green: Path, red: Path, signatures: Sequence[Signature], pairs: Pairs) -> None:
    """RED's launch is the one that failed, or the last. GREEN's is the one most like it."""
    earlier, _ = _read_log(green, signatures, pairs)
    _, after = _read_log(red, signatures, pairs)

    def distance(side: DiffSide) -> tuple[bool, int, int]:
        is_cut_short = side.conditions.get(Topic.RESOLVED, {}).get(IS_CUT_SHORT, True)
        changes = scored_changes(side.conditions, after.conditions, Symptom())
        settings = sum(change.kind in ("flag", "model") for _, change in changes)
        return bool(is_cut_short), settings, -len(side.conditions[Topic.MEMORY])

    before = min(reversed(earlier), key=distance)
    pairs.sides.append((before, after))
    for side in (before, after):
        if Topic.RESOLVED not in side.conditions:
            pairs.notes.append(f"{side.name} has no `server_args=` line, so no flag is compared")
    pairs.notes.append("a log does not record the engine's commit, packages, driver or variables")


def _read_log(
    path: Path, signatures: Sequence[Signature], pairs: Pairs
) -> tuple[list[DiffSide], DiffSide]:
    """In one pass, since it may be a pipe. Returns every launch, and the one that counts."""
    reader, splitter = LogReader(), LaunchSplitter()
    logs = ((name, splitter.passing(chunks)) for name, chunks in reader.logs([str(path)]))
    reading = diagnose_logs(logs, signatures)
    pairs.notes += reader.notes
    if not (splitter.launches or reading.cause):
        raise InputError(f"{path}: not the log of an SGLang server: it has no `server_args=` line")
    launches = splitter.launches or [LoggedLaunch()]  # it failed before it printed its flags
    dump = parse_dump(reading.launch)
    same = (each for each in reversed(launches) if parse_dump(each.dump.encode()) == dump)
    chosen = next(same, launches[-1])
    failure = reading.diagnosis if reading.cause else None
    sides = [_side_of_log(path, each, failure if each is chosen else None) for each in launches]
    return sides, sides[launches.index(chosen)]


def _side_of_log(path: Path, launch: LoggedLaunch, diagnosis: Diagnosis | None) -> DiffSide:
    conditions = launch.conditions()
    conditions[Topic.HELD] = {HELD_GIB: 0}
    add_held_memory(conditions, diagnosis)
    metrics: Metrics = {(None, name): value for name, value in launch.metrics().items()}
    return DiffSide(str(path), conditions, metrics, diagnosis)
