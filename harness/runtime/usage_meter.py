"""Divide the time of a lease among the phases of the jobs that run in it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from harness.core.attempt_folders import USAGE_FILE
from harness.core.outputs import write_json
from harness.core.usage import PHASES, Phase, Usage
from harness.engines.log_lines import Activity
from harness.runtime.host.log_follower import LogFollower
from harness.runtime.watchdog.watchdog import Watchdog

SAMPLE_INTERVAL_S = 0.25
SAVE_INTERVAL_S = 30  # so that a job that is killed leaves most of its time on record

# With several jobs in one lease, all wait for the one that is least far on.
_PRECEDENCE: tuple[Phase, ...] = ("compiling", "loading", "graphs", "teardown", "tests")


class MeteredJob:
    def __init__(self, is_server: bool) -> None:
        self._is_server, self._activity = is_server, Activity()
        self._started: tuple[LogFollower, Watchdog] | None = None

    def note_started(self, log: Path, watchdog: Watchdog) -> None:
        self._started = LogFollower(log), watchdog

    def phase(self) -> Phase:
        if not self._started:
            return "loading" if self._is_server else "tests"
        (log, watchdog), activity = self._started, self._activity
        if watchdog.has_finished:
            return "teardown"
        with suppress(OSError):
            activity.read(log.new_bytes())
        if activity.is_compiling or watchdog.sees_a_compiler:
            return "compiling"
        if watchdog.is_serving or not self._is_server:
            return "tests"
        return "graphs" if activity.is_capturing else "loading"


class UsageMeter:
    """Enter it before asking for the lease, and leave it after giving the lease up."""

    def __init__(self, launch: str, gpus: int, folder: Path) -> None:
        began_at = datetime.now(UTC).isoformat()  # finely, since it tells one try from the next
        self._usage = Usage(launch=launch, began_at=began_at, gpus=gpus)
        self._file, self._jobs = folder / USAGE_FILE, list[MeteredJob]()
        self._seconds = dict.fromkeys(PHASES, 0.0)
        self._phase: Phase = "waiting"
        self._asked_at = self._leased_at = self._sampled_at = time.monotonic()
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._thread.ident:
            self._stop.set()
            self._thread.join()
            self._sample()
            self._usage.is_released = True
            self._save()

    def start(self) -> None:
        """The lease has been granted."""
        self._leased_at = self._sampled_at = time.monotonic()
        self._usage.queued_s = round(self._leased_at - self._asked_at, 2)
        self._thread.start()

    @contextmanager
    def following(self, job: MeteredJob) -> Iterator[None]:
        """Leave it once the job's processes have ended."""
        with self._lock:
            self._jobs.append(job)
        self._sample()
        try:
            yield
        finally:
            self._sample()
            with self._lock:
                self._jobs.remove(job)

    def _run(self) -> None:
        saved_at = time.monotonic()
        while not self._stop.wait(SAMPLE_INTERVAL_S):
            self._sample()
            if self._sampled_at - saved_at > SAVE_INTERVAL_S:
                saved_at = self._sampled_at
                self._save()

    def _sample(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._seconds[self._phase] += now - self._sampled_at
            self._sampled_at = now
            if phases := [job.phase() for job in self._jobs]:
                self._phase = min(phases, key=_PRECEDENCE.index)

    def _save(self) -> None:
        usage = self._usage
        usage.leased_s = round(self._sampled_at - self._leased_at, 2)
        usage.phases_s = {phase: round(seconds, 2) for phase, seconds in self._seconds.items()}
        with suppress(OSError):  # a full disk must not fail a job for this
            write_json(self._file, usage)
