"""One attempt, from plan to teardown."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness.core.progress import ProgressFn
from harness.engines.client import Client
from harness.runtime.run_job import run_job
from harness.serving.disaggregated_plan import DisaggregatedPlan, labelled_plans
from harness.serving.evidence import Evidence
from harness.serving.job_spec import job_spec_for
from harness.serving.live_server import LiveServer
from harness.serving.plan import Plan
from harness.serving.planning import plan_launch
from harness.serving.recorder import ServerRecorder
from harness.serving.resolved_launch import ResolvedLaunch
from harness.serving.roles import serve_roles
from harness.serving.solo.patch_check import check_patches_took_hold
from harness.serving.start_up import start_up


@contextmanager
def serve(resolved: ResolvedLaunch, evidence: Evidence, say: ProgressFn) -> Iterator[LiveServer]:
    with evidence.recording():
        plan = plan_launch(resolved, say, will_start=True)
        for label, each in labelled_plans(plan).items():
            for remark in each.remarks:
                say(label + remark)
        if isinstance(plan, DisaggregatedPlan):
            serving = serve_roles(plan, resolved, evidence, say)
        else:
            serving = _serve_alone(plan, resolved, evidence, say)
        with serving as server:
            yield server


@contextmanager
def _serve_alone(
    plan: Plan, resolved: ResolvedLaunch, evidence: Evidence, say: ProgressFn
) -> Iterator[LiveServer]:
    spec, recorder = job_spec_for(plan, resolved), ServerRecorder(evidence, plan)
    with run_job(spec, resolved.options, evidence.folder, say, recorder) as running:
        client = Client(running.leases[0].url, plan.api_key, resolved.role)
        start_up(running, client, resolved.start_timeout_s, evidence, say)
        if plan.solo_settings:
            check_patches_took_hold(plan.solo_settings, running.job.logs[0])
        running.watchdog.start_serving(
            resolved.options.serving_stall_s, lambda: client.prove_alive(plan.variant.replicas)
        )
        yield LiveServer(client, resolved, evidence, plan.model_path, running.watchdog)
