"""The interface that this machine and a cluster share."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Protocol

from harness.core.attempt_folders import SERVER_LOG
from harness.core.runner import Runner
from harness.engines.command import HOST
from harness.runtime.doctor.probes.request import ProbeRequest
from harness.runtime.doctor.snapshot import Snapshot
from harness.runtime.host.gpus import Gpu
from harness.runtime.host.ports import PORTS_PER_LEASE
from harness.runtime.watchdog.job import Job


@dataclass(frozen=True, kw_only=True)
class LeaseRequest:
    holder: str
    gpu_count: int  # on each node
    node_count: int = 1
    port_blocks: int = 1  # on each node
    may_share_gpus: bool = False
    free_gib: float | None = None
    awaits_release: bool = True  # of the GPUs' memory, before the lease ends


@dataclass(frozen=True)
class Needs:
    """All that a node must know to grant its part of a lease."""

    request: LeaseRequest
    runner: Runner
    lease_folder: str
    lease_timeout_s: float


@dataclass(frozen=True)
class NodeLease:
    """What a launch holds on one node."""

    gpus: Sequence[Gpu]
    first_port: int
    driver: str | None = None
    node: str | None = None  # Slurm's name for it; None for this machine
    address: str = HOST
    interface: str | None = "lo"  # that has the address
    other_first_ports: Sequence[int] = ()  # of further blocks

    @property
    def url(self) -> str:
        """Of the server that it is for."""
        return f"http://{self.address}:{self.first_port}"

    @property
    def ports(self) -> range:
        return range(self.first_port, self.first_port + PORTS_PER_LEASE)


@dataclass(frozen=True)
class ProcessSpec:
    """One process of a job, which may start others."""

    argv: list[str]
    env: dict[str, str]  # what it adds to its node's own
    node: str | None = None
    cue: str | None = None  # it starts once the node's other processes have printed this
    log: str = SERVER_LOG  # processes with the same name are numbered by `file_of_node`
    cwd: str | None = None
    reads_stdin: bool = False
    is_user_command: bool = False  # and not a server or a rank that the harness has set up
    may_repeat_ranks: bool = False  # as replicas do, or two servers under one command
    # If given, it inherits exactly the variables of its node that are not among these.
    unset: list[str] | None = None

    def whole_env(self) -> dict[str, str]:
        if self.unset is not None:
            return {k: v for k, v in os.environ.items() if k not in self.unset} | self.env
        if self.is_user_command:
            return os.environ | self.env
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

    def share(self, leases: Sequence[NodeLease], folder: Path) -> "Machines":
        """A part of what is held, for one of several jobs. Its files go into `folder`."""

    def run(self, processes: Sequence[ProcessSpec]) -> AbstractContextManager[Job]:
        """Leaving the context ends every process."""


def cuda_env(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Indices, because SGLang parses them as numbers; in bus order, as NVML counts them."""
    indices = ",".join(str(gpu.cuda_index) for gpu in gpus)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": indices}


def file_of_node(name: str, node: int) -> str:
    """server.log is the first process's, and server.node1.log the second's."""
    if node == 0:
        return name
    path = PurePath(name)
    return str(path.with_stem(f"{path.stem}.node{node}"))
