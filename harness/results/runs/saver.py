"""Keep a run's results on disk as they arrive, at a cost that grows linearly with their number."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from harness.core.errors import InputError
from harness.core.records import Result, Run
from harness.results.runs.results import add_to_journal, save_results

# A save rewrites every result. So each is saved at once only while the saves have taken no
# longer than this, plus a share of the run's time.
FREE_SECONDS = 0.25
SHARE_OF_RUN = 0.05
# Else it goes to the journal, and a save follows after this many times the last one's duration.
DELAY_IN_SAVES = 8


class Saver:
    def __init__(self, run: Run, out: Path) -> None:
        self.saved, self.error = run, ""
        self._run, self._out = run, out
        # Copies, since the delayed save must not see a result that is half filled in.
        self._results = {result.id: _copy(result) for result in run.results}
        self._started = time.monotonic()
        self._spent_s = self._last_s = 0.0
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    def add(self, result: Result) -> None:
        with self._lock:
            self._results[result.id] = _copy(result)
            allowed_s = FREE_SECONDS + SHARE_OF_RUN * (time.monotonic() - self._started)
            if self._spent_s > allowed_s:
                with suppress(OSError, InputError):  # else save, which can use the disk reserve
                    add_to_journal(result, self._out)
                    self._save_soon()
                    return
        self.save()

    def save(self, results: Iterable[Result] = ()) -> None:
        """Save now, adding `results`. They are not copied, so they must not change afterwards."""
        with self._lock:
            self._results |= {result.id: result for result in results}
            if self._timer:
                self._timer.cancel()
            began, self._timer = time.monotonic(), None
            run = replace(self._run, results=list(self._results.values()))
            try:
                self.saved, self.error = save_results(run, self._out), ""
            except OSError as error:  # the next save may find room again
                self.saved, self.error = run, str(error.strerror)
            except InputError as error:
                self.saved, self.error = run, str(error)
            self._last_s = time.monotonic() - began
            self._spent_s += self._last_s

    def _save_soon(self) -> None:
        if not self._timer:
            self._timer = threading.Timer(DELAY_IN_SAVES * self._last_s, self.save)
            self._timer.daemon = True
            self._timer.start()


def _copy(result: Result) -> Result:
    return replace(
        result,
        metrics=dict(result.metrics),
        notes=list(result.notes),
        leases=list(result.leases),
        parities=list(map(replace, result.parities)),
    )
