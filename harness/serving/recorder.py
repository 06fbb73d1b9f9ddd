"""Write each step of a job into its evidence."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.engines.command import no_proxy_with
from harness.runtime.nodes.machines import MemoryUse, NodeLease, ProcessSpec
from harness.runtime.nodes.slurm import Allocation
from harness.runtime.run_job import JobObserver
from harness.serving.evidence import Evidence
from harness.serving.plan import Plan


@dataclass
class JobRecorder(JobObserver):
    evidence: Evidence
    url: str | None = field(default=None, kw_only=True)  # unless the lease decides it

    def on_allocated(self, allocation: Allocation) -> None:
        attempt = self.evidence.attempt
        attempt.slurm_job, attempt.queued_s = allocation.id, allocation.queued_s
        attempt.nodes = list(allocation.addresses)
        self.evidence.save()

    def on_leased(self, leases: Sequence[NodeLease]) -> None:
        if leases[0].node:
            # In our own environment, so that every node and the tests' HTTP clients inherit it.
            os.environ["no_proxy"] = no_proxy_with(*(lease.address for lease in leases))

    def on_host_checked(self, warnings: list[str]) -> None:
        self.evidence.attempt.host_warnings = warnings

    def on_starting(self, processes: Sequence[ProcessSpec], leases: Sequence[NodeLease]) -> None:
        self.evidence.attempt.url = self.url or leases[0].url
        self.evidence.record_commands(processes, leases)

    def on_stopped(self, memory_use: Sequence[MemoryUse]) -> None:
        self.evidence.record_memory(memory_use)

    def on_released(self, unreleased: Sequence[str]) -> None:
        self.evidence.record_unreleased(unreleased)


@dataclass
class ServerRecorder(JobRecorder):
    plan: Plan

    def on_starting(self, processes: Sequence[ProcessSpec], leases: Sequence[NodeLease]) -> None:
        super().on_starting(processes, leases)
        self.evidence.record_plan(self.plan, leases)
