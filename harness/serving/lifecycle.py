"""One attempt, from plan to teardown."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from harness.core.errors import ServerError
from harness.core.progress import ProgressFn
from harness.engines.client import Client
from harness.engines.command import no_proxy_with
from harness.runtime.nodes.machines import MemoryUse, NodeLease, ProcessSpec
from harness.runtime.nodes.slurm import Allocation
from harness.runtime.run_job import JobObserver, run_job
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.runtime.watchdog.job import Job
from harness.runtime.watchdog.watchdog import Watchdog
from harness.serving.evidence import Evidence
from harness.serving.failure import fail_attempt
from harness.serving.job_spec import job_spec_for
from harness.serving.live_server import LiveServer
from harness.serving.plan import Plan
from harness.serving.planning import make_plan
from harness.serving.readiness import wait_until_ready
from harness.serving.resolved_launch import ResolvedLaunch


@contextmanager
def serve(resolved: ResolvedLaunch, evidence: Evidence, say: ProgressFn) -> Iterator[LiveServer]:
    options = resolved.options
    with evidence.recording():
        plan = make_plan(resolved, say)
        for remark in plan.remarks:
            say(remark)
        spec, recorder = job_spec_for(plan, resolved), _Recorder(plan, evidence)
        with run_job(spec, options, evidence.folder, say, recorder) as running:
            head, watchdog = running.leases[0], running.watchdog
            client = Client(_url_of(head), plan.api_key)
            _start_up(running.job, watchdog, client, resolved.start_timeout_s, evidence, say)
            watchdog.start_serving(
                options.stall_s or options.runner.stall_timeout_s,
                lambda: client.prove_alive(plan.variant.replicas),
            )
            yield LiveServer(
                client.url, resolved, evidence, plan.model_path, watchdog, plan.api_key
            )


@dataclass
class _Recorder(JobObserver):
    plan: Plan
    evidence: Evidence

    def on_allocated(self, allocation: Allocation) -> None:
        attempt = self.evidence.attempt
        attempt.slurm_job, attempt.queued_s = allocation.id, allocation.queued_s
        attempt.nodes = list(allocation.addresses)
        self.evidence.save()

    def on_leased(self, leases: Sequence[NodeLease]) -> None:
        if leases[0].node:
            # In our own environment, so that every node and the tests' HTTP clients inherit it.
            os.environ["no_proxy"] = no_proxy_with(leases[0].address)

    def on_host_checked(self, warnings: list[str]) -> None:
        self.evidence.attempt.host_warnings = warnings

    def on_starting(self, processes: Sequence[ProcessSpec], leases: Sequence[NodeLease]) -> None:
        self.evidence.attempt.url = _url_of(leases[0])
        self.evidence.record_launch(self.plan, processes, leases)

    def on_stopped(self, memory_use: Sequence[MemoryUse]) -> None:
        self.evidence.record_memory(memory_use)

    def on_released(self, unreleased: Sequence[str]) -> None:
        self.evidence.record_unreleased(unreleased)


def _url_of(lease: NodeLease) -> str:
    return f"http://{lease.address}:{lease.first_port}"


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
