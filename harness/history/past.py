"""What the history knows of this run's tests. Trouble with it never fails a test."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from harness.history.precedent import describe_precedent
from harness.history.records import Series
from harness.history.store import History, open_history
from harness.progress import Say
from harness.spec.errors import HarnessError

BASELINE_RUNS = 20

T = TypeVar("T")


def history_path(option: str | None) -> Path | None:
    chosen = option or os.environ.get("MOE_HARNESS_HISTORY")
    return Path(chosen).expanduser().absolute() if chosen else None


class Past:
    def __init__(self, option: str | None, say: Say) -> None:
        self._path, self._say = history_path(option), say

    def values(self, series: Series, metric: str) -> list[float]:
        return (
            self._ask(lambda history: history.passing_values(series, metric, BASELINE_RUNS)) or []
        )

    def precedent(self, series: Series, fingerprint: str | None) -> str | None:
        return self._ask(lambda history: describe_precedent(history, series, fingerprint))

    def _ask(self, question: Callable[[History], T]) -> T | None:
        if not self._path:
            return None
        try:
            with open_history(self._path) as history:
                return question(history)
        except HarnessError as error:
            self._say(f"going on without a history: {error}")
            self._path = None
            return None
