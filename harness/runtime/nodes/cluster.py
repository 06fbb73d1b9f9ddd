"""Lease several nodes and run a job on them, each through an agent."""

import functools
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import NoneType

from harness.core.attempt_folders import SERVER_LOG
from harness.core.errors import NodeLostError
from harness.core.progress import ProgressFn
from harness.core.runner import Runner
from harness.core.secrets import known_values
from harness.runtime.doctor.probes.request import ProbeRequest
from harness.runtime.doctor.snapshot import Snapshot
from harness.runtime.nodes import messages
from harness.runtime.nodes.cluster_job import ClusterJob, ask_all
from harness.runtime.nodes.machines import (
    MemoryUse,
    Needs,
    NodeLease,
    ProcessSpec,
    file_of_node,
)
from harness.runtime.nodes.remote import RemoteJob, RemoteNode
from harness.runtime.nodes.slurm import Allocation


class Cluster:
    def __init__(
        self,
        allocation: Allocation,
        nodes: Sequence[RemoteNode],
        folder: Path,
        leases: Sequence[NodeLease] = (),
    ) -> None:
        self.leases = list(leases)
        self.memory_use: list[MemoryUse] = []
        self.unreleased: list[str] = []
        self._allocation, self._nodes, self._folder = allocation, nodes, folder

    @contextmanager
    def occupy(self, needs: Needs) -> Iterator["Cluster"]:
        addresses, secrets = self._allocation.addresses, list(map(os.fsencode, known_values()))
        for node in self._nodes:  # in turn, so that two launches cannot each hold half
            peers = [address for name, address in addresses.items() if name != node.name]
            request = messages.Occupy(needs, [addresses[node.name], *peers], secrets)
            self.leases.append(node.ask(request, NodeLease)())
        try:
            yield self
        finally:
            answers = ask_all(self._nodes, messages.Vacate(), list[str])
            self.unreleased = [held for of_node in answers for held in of_node]

    def inspect(self, probe_request: ProbeRequest) -> list[Snapshot]:
        held = {lease.node: lease for lease in self.leases}
        answers = [
            node.ask(messages.Inspect(probe_request, held.get(node.name)), list[Snapshot])
            for node in self._nodes
        ]
        return [snapshot for answer in answers for snapshot in answer()]

    def share(self, leases: Sequence[NodeLease], folder: Path) -> "Cluster":
        nodes = [node for lease in leases for node in self._nodes if node.name == lease.node]
        return Cluster(self._allocation, nodes, folder, leases)

    @contextmanager
    def run(self, processes: Sequence[ProcessSpec]) -> Iterator[ClusterJob]:
        nodes, name = self._nodes, self._folder.name
        for index, node in enumerate(nodes):
            node.jobs[name] = RemoteJob(self._folder, index)
        try:
            answers = [
                node.ask(messages.Start(name, lease, process), NoneType)
                for node, lease, process in zip(nodes, self.leases, processes, strict=True)
            ]
            for answer in answers:
                with suppress(NodeLostError):  # the watchdog reports it
                    answer()
            logs = [self._folder / file_of_node(SERVER_LOG, n) for n in range(len(nodes))]
            yield ClusterJob(name, nodes, logs)
        finally:
            uses = ask_all(nodes, messages.Stop(name), list[MemoryUse])
            self.memory_use = [use for of_node in uses for use in of_node]


@contextmanager
def connect(
    allocation: Allocation, runner: Runner, folder: Path, say: ProgressFn
) -> Iterator[Cluster]:
    """Start an agent on each node."""
    with ExitStack() as stack:
        nodes = []
        for index, name in enumerate(allocation.addresses):
            argv = [sys.executable, "-P", "-m", "harness.runtime.nodes.agent", name]
            start = functools.partial(allocation.start, name, argv)
            node = RemoteNode(name, index, start, folder, runner.node_timeout_s, say)
            nodes.append(stack.enter_context(node))
        for node in nodes:  # all first, so that they clear up side by side
            stack.callback(node.hang_up)
        yield Cluster(allocation, nodes, folder)
