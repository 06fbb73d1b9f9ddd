"""What the history knows of this run's tests."""

import os
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.links import Links, links_between
from harness.core.progress import ProgressFn
from harness.core.records import Result, Run
from harness.results.changes.evidence import conditions_of
from harness.results.changes.ranking import Symptom, likeliest_changes
from harness.results.history.patterns import Record
from harness.results.history.records import Series
from harness.results.history.status_on_main import describe_status_on_main
from harness.results.history.store import History, open_history

BASELINE_RUNS = 20


def history_path(option: str | None) -> Path | None:
    chosen = option or os.environ.get("MOE_HARNESS_HISTORY")
    if not chosen:
        return None
    return Path(chosen).expanduser().absolute()


class HistoryLookup:
    def __init__(self, option: str | None, say: ProgressFn) -> None:
        self._path, self._say = history_path(option), say

    def check_opens(self) -> None:
        """Call before the run, so that a mistyped path is not taken for an empty history."""
        if self._path:
            with open_history(self._path):
                pass

    def values(
        self,
        series: Series,
        metric: str,
        *,
        machine: str | None = None,
        one_per_machine: bool = False,
    ) -> list[float]:
        """Raises if the history cannot be read, since a verdict depends on these."""
        if not self._path:
            return []
        with open_history(self._path) as history:
            if one_per_machine:
                return history.last_passing_value_of_each_machine(series, metric, BASELINE_RUNS)
            return history.passing_values(series, metric, BASELINE_RUNS, machine)

    def compare_with_main(self, failed: Result, run: Run, out: Path) -> None:
        """Add to a failure whether main has it too, and what changed since main last passed."""
        if not (self._path and failed.diagnosis):
            return
        series, fingerprint = Series(failed.id, run.runner, run.mode), failed.diagnosis.fingerprint
        try:
            with open_history(self._path) as history:
                failed.status_on_main = describe_status_on_main(history, series, fingerprint)
                _add_changes(failed, history, series, run.commit, out)
        except HarnessError as error:
            self._say(f"cannot compare the failure with main: {error}")


def _add_changes(
    failed: Result, history: History, series: Series, commit: str | None, out: Path
) -> None:
    assert failed.diagnosis
    record, red_url = Record.of(history.verdicts(series)), failed.url
    if same := record.failing_with(failed.diagnosis.fingerprint):
        failed.is_known = True
        red_url, commit = history.url(series, same[-1]), same[-1].commit
    failed.links = Links(first_red=red_url)
    if not (good := record.last_pass):
        return
    failed.links = links_between(history.url(series, good), good.commit, red_url, commit)
    now, symptom = conditions_of(failed, out), Symptom.of(failed.diagnosis)
    failed.changes = likeliest_changes(history.conditions(series, good), now, symptom)
