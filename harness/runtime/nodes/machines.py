"""The interface that this machine and a cluster share."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import PurePath
from typing import Protocol

from harness.core.runner import Runner
from harness.engines.command import HOST
from harness.runtime.doctor.probes.request import ProbeRequest
from harness.runtime.doctor.snapshot import Snapshot
from harness.runtime.host.gpus import Gpu
from harness.runtime.host.ports import PORTS_PER_LEASE
from harness.runtime.watchdog.job import Job

SERVER_LOG, MEMORY_TRACE, FILLER_LOG = "server.log", "nvml.csv", "ballast.log"


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a launch asks of each of its nodes."""

    holder: str
    runner: Runner
    gpu_count: int
    lease_folder: str
    lease_timeout_s: float
    may_share_gpus: bool = False
    free_gib: float | None = None
    has_replicas: bool = False


@dataclass(frozen=True)
class NodeLease:
    """What a launch holds on one node."""

    gpus: Sequence[Gpu]
    first_port: int
    driver: str | None = None
    node: str | None = None  # Slurm's name for it; None for this machine
    address: str = HOST
    interface: str | None = "lo"  # that has the address

    @property
    def ports(self) -> range:
        return range(self.first_port, self.first_port + PORTS_PER_LEASE)


@dataclass(frozen=True)
class Launcher:
    """One `sglang.launch_server` process."""

    argv: list[str]
    env: dict[str, str]  # what it adds to its node's own
    node: str | None = None
    cue: str | None = None  # it starts once the node's other launchers have printed this

    def whole_env(self) -> dict[str, str]:
        # Without bytecode on disk, every rank would compile SGLang afresh at every start.
        unwanted = ("PYTEST_", "PYTHONDONTWRITEBYTECODE")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
        return inherited | self.env


@dataclass(frozen=True)
class MemoryUse:
    gpu: str  # as in "GPU 3 of node2"
    peak_used_gib: float
    least_free_gib: float


class Machines(Protocol):
    """Idle nodes that are held for one launch."""

    @property
    def leases(self) -> Sequence[NodeLease]: ...

    @property
    def memory_use(self) -> Sequence[MemoryUse]:
        """Of each node's fullest GPU, once the job has ended."""

    @property
    def unreleased(self) -> Sequence[str]:
        """A line for each node whose memory did not return in time, once it has been given up."""

    def inspect(self, probe_request: ProbeRequest) -> list[Snapshot]: ...

    def run(self, launchers: Sequence[Launcher]) -> AbstractContextManager[Job]:
        """Leaving the context ends every process."""


def cuda_env(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Indices, because SGLang parses them as numbers; in bus order, as NVML counts them."""
    indices = ",".join(str(gpu.cuda_index) for gpu in gpus)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": indices}


def file_of_node(name: str, node: int) -> str:
    """server.log is the first launcher's, and server.node1.log the second's."""
    return str(PurePath(name).with_stem(f"{PurePath(name).stem}.node{node}")) if node else name
