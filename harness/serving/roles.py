"""Serve a disaggregated launch: a job for each role and one for the router, in one lease."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from harness.core.disaggregated import ROUTER
from harness.core.progress import ProgressFn, prefixed
from harness.core.records import Fraction
from harness.diagnose.ranks import RankLayout
from harness.engines.client import Client
from harness.runtime.job_spec import JobSpec
from harness.runtime.nodes.machines import NodeLease
from harness.runtime.run_job import HeldMachines, hold_machines, run_job
from harness.runtime.watchdog.group import WatchdogGroup
from harness.serving.disaggregated_plan import DisaggregatedPlan
from harness.serving.evidence import Evidence
from harness.serving.first_transfer import check_transfer
from harness.serving.job_spec import job_spec_for
from harness.serving.live_server import LiveServer
from harness.serving.readiness import PassiveClient
from harness.serving.recorder import JobRecorder, ServerRecorder
from harness.serving.resolved_launch import ResolvedLaunch
from harness.serving.start_up import StartUp, as_they_get_ready


@contextmanager
def serve_roles(
    plan: DisaggregatedPlan, resolved: ResolvedLaunch, evidence: Evidence, say: ProgressFn
) -> Iterator[LiveServer]:
    options, attempt = resolved.options, evidence.attempt
    attempt.fraction = Fraction(None, "each role's own")
    with ExitStack() as stack:
        spec, recorder = job_spec_for(plan, resolved), JobRecorder(evidence)
        held = stack.enter_context(hold_machines(spec, options, evidence.folder, say, recorder))
        evidence.record_engine(plan.first, held.machines.leases)
        began = time.monotonic()
        jobs = _Jobs(plan, resolved, evidence, held, stack, say)
        starts = [*map(jobs.start_server, resolved.servers), jobs.start_router()]
        stack.callback(jobs.group.terminate)

        # Every rank's loop must answer this. A token could wait long for another role's work.
        for start in as_they_get_ready(starts, evidence):
            path = "/health" if start is starts[-1] else "/server_info"
            probe = partial(start.client.await_any_reply, path)
            start.watchdog.start_serving(options.serving_stall_s, probe)

        watchdog = starts[-1].watchdog
        client = Client(held.machines.leases[0].url, plan.first.api_key, ROUTER)
        attempt.phases_s["first transfer"] = round(time.monotonic() - began, 2)
        attempt.ttft_ms = check_transfer(client, watchdog, evidence, options)
        attempt.state, attempt.startup_s = "serving", round(time.monotonic() - began, 2)
        evidence.save()
        say(
            f"ready at {client.url} after {attempt.startup_s:.1f} s; "
            f"a first token takes {attempt.ttft_ms:.0f} ms"
        )
        yield LiveServer(client, resolved, evidence, plan.first.model_path, watchdog)


class _Jobs:
    """Starts jobs on shares of the machines. They end with `stack`, or when one of them fails."""

    def __init__(
        self,
        plan: DisaggregatedPlan,
        resolved: ResolvedLaunch,
        evidence: Evidence,
        held: HeldMachines,
        stack: ExitStack,
        say: ProgressFn,
    ) -> None:
        self.group = WatchdogGroup()
        self._plan, self._resolved, self._evidence = plan, resolved, evidence
        self._machines, self._meter = held.machines, held.meter
        self._stack, self._say = stack, say

    def start_server(self, server: ResolvedLaunch) -> StartUp:
        assert server.launch.role
        name = server.launch.role.name
        plan, leases = self._plan.plans[name], self._plan.leases_of(name, self._machines.leases)
        recorder = ServerRecorder(self._evidence.add_role(name, server.launch), plan)
        client = Client(leases[0].url, plan.api_key, server.role)
        return self._start(name, job_spec_for(plan, server), leases, recorder, client)

    def start_router(self) -> StartUp:
        process = self._plan.router_process(self._machines.leases)
        lease = self._plan.router_lease(self._machines.leases)
        spec = JobSpec(
            processes=lambda leases: [process],
            stall_s=self._resolved.options.starting_stall_s,
            server_layout=RankLayout(),
        )
        recorder = JobRecorder(self._evidence.add_role(ROUTER, self._resolved.launch))
        return self._start(ROUTER, spec, [lease], recorder, PassiveClient(lease.url))

    def _start(
        self,
        name: str,
        spec: JobSpec,
        leases: Sequence[NodeLease],
        recorder: JobRecorder,
        client: Client,
    ) -> StartUp:
        resolved, evidence = self._resolved, recorder.evidence
        evidence.attempt.nodes = [lease.node for lease in leases if lease.node]
        share = self._machines.share(leases, evidence.folder)
        spec = replace(
            spec, lease=None, within=share, meter=self._meter, group=self.group, role=name
        )
        say = prefixed(self._say, f"{name}: ")
        job = run_job(spec, resolved.options, evidence.folder, say, recorder)
        running = self._stack.enter_context(job)
        return StartUp(running, client, resolved.start_timeout_s, evidence, say)
