"""Wait for servers that have been started, and record how each start went."""

import time
from collections.abc import Callable, Iterator, Sequence

from harness.core.progress import ProgressFn
from harness.engines.client import Client
from harness.runtime.run_job import RunningJob
from harness.serving.evidence import Evidence
from harness.serving.failure import fail_attempt
from harness.serving.readiness import Readiness

POLL_INTERVAL_S = 0.1


class StartUp:
    def __init__(
        self,
        running: RunningJob,
        client: Client,
        timeout_s: float,
        evidence: Evidence,
        say: ProgressFn,
    ) -> None:
        self.watchdog, self.client = running.watchdog, client
        self._timeout_s, self._evidence, self._say = timeout_s, evidence, say
        self._began = time.monotonic()
        self.readiness = Readiness(running.job, client, timeout_s, self._note_phase)

    def note_ready(self) -> None:
        evidence, attempt = self._evidence, self._evidence.attempt
        attempt.state, attempt.startup_s = "serving", self._elapsed_s
        if attempt.startup_s > self._timeout_s:
            attempt.warnings.append(
                f"its start still advanced, so it got more than its {self._timeout_s:g} s"
            )
        for feature in evidence.memory_log().features_off:
            attempt.warnings.append(f"SGLang turned off {feature}, for want of memory")
        evidence.save()
        self._say(f"ready at {self.client.url} after {attempt.startup_s:.1f} s")

    @property
    def _elapsed_s(self) -> float:
        return round(time.monotonic() - self._began, 2)

    def _note_phase(self, phase: str) -> None:
        self._evidence.attempt.phases_s[phase] = self._elapsed_s
        self._evidence.save()
        self._say(phase)


def as_they_get_ready(
    starts: Sequence[StartUp], evidence: Evidence, on_tick: Callable[[], None] = lambda: None
) -> Iterator[StartUp]:
    """Raises at the first failure, which is recorded in the whole launch's `evidence`.

    `on_tick` is called several times a second, and may raise to end the wait.
    """
    waiting = list(starts)
    try:
        while waiting:
            on_tick()
            time.sleep(POLL_INTERVAL_S)
            for start in list(waiting):
                watchdog = start.watchdog
                if problem := start.readiness.look(watchdog.quiet_s):
                    watchdog.report(problem)
                if verdict := watchdog.await_verdict():
                    on_tick()  # its owner may have ended the server on purpose
                    raise fail_attempt(evidence, verdict)
                if start.readiness.is_ready:
                    waiting.remove(start)
                    start.readiness.close()
                    start.note_ready()
                    yield start
    finally:
        for start in waiting:
            start.readiness.close()


def start_up(
    running: RunningJob,
    client: Client,
    timeout_s: float,
    evidence: Evidence,
    say: ProgressFn,
    on_tick: Callable[[], None] = lambda: None,
) -> None:
    """For a server by itself."""
    start = StartUp(running, client, timeout_s, evidence, say)
    list(as_they_get_ready([start], evidence, on_tick))
