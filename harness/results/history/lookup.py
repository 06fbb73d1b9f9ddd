"""What the history knows of this run's tests."""

import os
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.progress import ProgressFn
from harness.results.history.records import Series
from harness.results.history.status_on_main import describe_status_on_main
from harness.results.history.store import open_history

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

    def values(self, series: Series, metric: str) -> list[float]:
        """Raises if the history cannot be read, since a verdict depends on these."""
        if not self._path:
            return []
        with open_history(self._path) as history:
            return history.passing_values(series, metric, BASELINE_RUNS)

    def status_on_main(self, series: Series, fingerprint: str | None) -> str | None:
        if not self._path:
            return None
        try:
            with open_history(self._path) as history:
                return describe_status_on_main(history, series, fingerprint)
        except HarnessError as error:
            self._say(f"cannot tell whether main fails this way: {error}")
            return None
