"""One attempt, from plan to teardown."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from harness.core.errors import ServerError
from harness.core.progress import ProgressFn
from harness.core.registration import Launch
from harness.diagnose.ranks import RankLayout
from harness.engines.client import Client
from harness.runtime.options import RunOptions
from harness.runtime.watchdog.job import Job
from harness.runtime.watchdog.watchdog import Watchdog
from harness.serving.evidence import Evidence
from harness.serving.failure import fail_attempt
from harness.serving.live_server import LiveServer
from harness.serving.placement import place
from harness.serving.planning import make_plan
from harness.serving.readiness import wait_until_ready


@contextmanager
def serve(
    launch: Launch, options: RunOptions, evidence: Evidence, say: ProgressFn
) -> Iterator[LiveServer]:
    with evidence.recording(), ExitStack() as stack:
        plan = make_plan(launch, options, say)
        for remark in plan.remarks:
            say(remark)
        machines = stack.enter_context(place(plan, options, evidence, say))

        leases = machines.leases
        launchers = plan.launchers(leases)
        evidence.attempt.url = url = f"http://{leases[0].address}:{leases[0].first_port}"
        evidence.record_launch(plan, launchers, leases)
        stack.callback(lambda: evidence.record_memory(machines.memory_use))
        job = stack.enter_context(machines.run(launchers))
        runner, layout = options.runner, RankLayout(plan.variant.tp, plan.variant.replicas)
        stall_s = options.stall_s or runner.startup_stall_timeout_s
        watchdog = stack.enter_context(
            Watchdog(job, evidence.folder, options.signatures, stall_s, layout)
        )
        client = Client(url, plan.api_key)
        _start_up(job, watchdog, client, options.start_timeout_of(launch), evidence, say)
        watchdog.start_serving(
            options.stall_s or runner.stall_timeout_s,
            lambda: client.prove_alive(plan.variant.replicas),
        )
        yield LiveServer(url, launch, options, evidence, plan.model_path, watchdog, plan.api_key)


def _start_up(
    job: Job,
    watchdog: Watchdog,
    client: Client,
    timeout_s: float,
    evidence: Evidence,
    say: ProgressFn,
) -> None:
    attempt, started = evidence.attempt, time.monotonic()

    def on_phase(phase: str) -> None:
        attempt.phases_s[phase] = round(time.monotonic() - started, 2)
        evidence.save()
        say(phase)

    problem = wait_until_ready(
        job, client, timeout_s, on_phase, lambda: watchdog.verdict, lambda: watchdog.quiet_s
    )

    if verdict := watchdog.report(problem) if problem else watchdog.await_verdict():
        raise fail_attempt(evidence, verdict, f"during start-up ({list(attempt.phases_s)[-1]})")
    if problem:
        raise ServerError(problem)
    attempt.state, attempt.startup_s = "serving", round(time.monotonic() - started, 2)
    if attempt.startup_s > timeout_s:
        attempt.warnings += [f"its start still advanced, so it got more than its {timeout_s:g} s"]
    for feature in evidence.memory_log().features_off:
        attempt.warnings += [f"SGLang turned off {feature}, for want of memory"]
    evidence.save()
    say(f"ready at {client.url} after {attempt.startup_s:.1f} s")
