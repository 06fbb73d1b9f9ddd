"""Wait for a server that has been started, and record how its start went."""

import time
from collections.abc import Callable

from harness.core.errors import ServerError
from harness.core.progress import ProgressFn
from harness.engines.client import Client
from harness.runtime.run_job import RunningJob
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.runtime.watchdog.watchdog import Watchdog
from harness.serving.evidence import Evidence
from harness.serving.failure import fail_attempt
from harness.serving.readiness import wait_until_ready


def start_up(
    running: RunningJob,
    client: Client,
    timeout_s: float,
    evidence: Evidence,
    say: ProgressFn,
    on_tick: Callable[[], None] = lambda: None,
) -> None:
    """`on_tick` is called several times a second, and may raise to end the wait."""
    attempt, watchdog, started = evidence.attempt, running.watchdog, time.monotonic()

    def has_failed() -> bool:
        on_tick()
        return bool(watchdog.verdict)

    def on_phase(phase: str) -> None:
        attempt.phases_s[phase] = round(time.monotonic() - started, 2)
        evidence.save()
        say(phase)

    problem = wait_until_ready(
        running.job, client, timeout_s, on_phase, has_failed, lambda: watchdog.quiet_s
    )
    if verdict := _verdict_on_start(watchdog, problem):
        raise fail_attempt(evidence, verdict, f"during start-up ({list(attempt.phases_s)[-1]})")
    if problem:
        raise ServerError(problem)
    attempt.state, attempt.startup_s = "serving", round(time.monotonic() - started, 2)
    if attempt.startup_s > timeout_s:
        attempt.warnings.append(
            f"its start still advanced, so it got more than its {timeout_s:g} s"
        )
    for feature in evidence.memory_log().features_off:
        attempt.warnings.append(f"SGLang turned off {feature}, for want of memory")
    evidence.save()
    say(f"ready at {client.url} after {attempt.startup_s:.1f} s")


def _verdict_on_start(watchdog: Watchdog, problem: str | None) -> Verdict | None:
    if problem:
        return watchdog.report(problem)
    return watchdog.await_verdict()
