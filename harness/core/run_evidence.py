"""The attempts that a run's folder stands for. It also keeps those of earlier runs."""

from pathlib import Path

from harness.core.errors import InputError
from harness.core.files import read_record
from harness.core.records import FAILURES, Run


def evidence_of_run(folder: Path) -> list[Path]:
    """Those of the last run's failures, or else all of its own. Empty if it is no finished run."""
    try:
        run = read_record(folder / "results.json", Run)
    except InputError:
        return []
    if not run.finished:
        return []
    results = [result for result in run.results if result.outcome in FAILURES] or run.results
    attempts = dict.fromkeys(folder / result.attempt for result in results if result.attempt)
    return [attempt for attempt in attempts if any(attempt.rglob("*.log"))]
