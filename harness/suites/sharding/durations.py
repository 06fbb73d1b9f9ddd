"""How long each unit of work will take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness.core.errors import InputError
from harness.core.files import read_json
from harness.core.progress import ProgressFn
from harness.results.history.records import Series
from harness.results.history.store import History, open_history

RECENT_RUNS = 5
MAX_MODEL_MIB = 16


@dataclass(frozen=True)
class Unit:
    """What one shard runs whole: a launch, or one of SGLang's files or a part of it."""

    id: str
    tests: Sequence[str]
    est_time: float
    is_disabled: bool = False
    file: str = ""  # if it is one of SGLang's
    share: float = 1  # of that file's time


def measured_seconds(units: Sequence[Unit], db: Path, runner: str, mode: str) -> dict[str, float]:
    with open_history(db) as history:
        times = {unit.id: _measured(history, unit, runner, mode) for unit in units}
    return {id: seconds for id, seconds in times.items() if seconds}


def _measured(history: History, unit: Unit, runner: str, mode: str) -> float | None:
    """A failure ends early, so a test that has only failed says nothing of the unit's time."""
    total = 0.0
    for series in (Series(test, runner, mode) for test in unit.tests):
        if times := history.passing_seconds(series, RECENT_RUNS):
            total += median(times)
        elif any(history.verdicts(series)):
            return None
    whole = Series(unit.file, runner, mode)  # as the file ran before it had parts
    if not total and (times := history.passing_seconds(whole, RECENT_RUNS)):
        return unit.share * median(times)
    return total


def modelled_seconds(path: Path, suite: str, warn: ProgressFn) -> Mapping[str, float]:
    """SGLang's --partition-model-file. As in run_suite.py, a faulty one is ignored."""
    try:
        times = {str(k): float(v) for k, v in read_json(path, MAX_MODEL_MIB)["est"][suite].items()}
    except InputError as error:
        warn(f"{error}; using est_time")
    except (LookupError, TypeError, ValueError, AttributeError):
        warn(f"{path} has no times for {suite}; using est_time")
    else:
        return {file: seconds for file, seconds in times.items() if 0 <= seconds < 1e9}
    return {}
