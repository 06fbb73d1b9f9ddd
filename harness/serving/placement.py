"""Find a launch its machines: this one, or Slurm's."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from harness.core.progress import ProgressFn
from harness.engines.command import no_proxy_with
from harness.runtime.doctor.gather import gather
from harness.runtime.nodes.local_machine import occupy
from harness.runtime.nodes.machines import Machines, Needs
from harness.runtime.nodes.slurm import allocate
from harness.runtime.options import RunOptions
from harness.serving.evidence import Evidence
from harness.serving.host_check import HostCheck
from harness.serving.plan import Plan


@contextmanager
def place(
    plan: Plan, options: RunOptions, evidence: Evidence, say: ProgressFn
) -> Iterator[Machines]:
    """They are idle, and the doctor has nothing against them."""
    needs = Needs(
        holder=evidence.attempt.launch,
        runner=options.runner,
        gpu_count=plan.gpu_count // plan.node_count,
        lease_folder=str(options.leases.folder),
        lease_timeout_s=options.leases.timeout_s,
        may_share_gpus=options.rehearse,  # a rehearsal is small enough
        free_gib=options.free_gib,
        has_replicas=plan.variant.replicas > 1,
    )
    check = HostCheck(plan, options, evidence)
    machines: Machines | None = None
    with ExitStack() as stack:
        stack.callback(lambda: evidence.record_unreleased(machines.unreleased if machines else []))
        if options.uses_slurm:
            machines = stack.enter_context(
                _on_cluster(needs, plan.node_count, check, evidence, say)
            )
        else:
            with check.on_refusal(lambda probe_request: [gather(probe_request)]):
                machines = stack.enter_context(occupy(needs, options.gpus, evidence.folder, say))
        check.admit(machines, say)
        yield machines


@contextmanager
def _on_cluster(
    needs: Needs, node_count: int, check: HostCheck, evidence: Evidence, say: ProgressFn
) -> Iterator[Machines]:
    from harness.runtime.nodes.cluster import connect

    runner, attempt, folder = needs.runner, evidence.attempt, evidence.folder
    with ExitStack() as stack:
        job = stack.enter_context(allocate(runner, node_count, folder, needs.lease_timeout_s, say))
        attempt.slurm_job, attempt.queued_s, attempt.nodes = job.id, job.queued_s, [*job.addresses]
        evidence.save()
        cluster = stack.enter_context(connect(job, runner, folder, say))
        with check.on_refusal(cluster.inspect):
            stack.enter_context(cluster.occupy(needs))
        # Here, so that a test's own HTTP client and its children go straight there too.
        os.environ["no_proxy"] = no_proxy_with(cluster.leases[0].address)
        yield cluster
