"""What `run_job` is asked to do: what to lease, what to check, and which processes to start."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from harness.diagnose.ranks import RankLayout
from harness.runtime.doctor.rule import Trait
from harness.runtime.nodes.machines import LeaseRequest, Machines, NodeLease, ProcessSpec
from harness.runtime.usage_meter import UsageMeter
from harness.runtime.watchdog.group import WatchdogGroup
from harness.runtime.watchdog.monitor import COMMAND_PATIENCE_S


@dataclass(frozen=True, kw_only=True)
class HostCheck:
    """What the doctor must know of a job to judge its machines."""

    traits: Collection[Trait]
    python: str
    engine_env: dict[str, str]  # under which that Python finds its packages
    env: dict[str, str] = field(default_factory=dict)
    # Whether the probes also see the variables that all of the job's processes share.
    adds_process_env: bool = False
    model_path: str | None = None
    skipped_rules: Collection[str] = ()


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    # Addresses, ports and GPUs are known only once they are leased.
    processes: Callable[[Sequence[NodeLease]], Sequence[ProcessSpec]]
    stall_s: float
    lease: LeaseRequest | None = None
    # In place of a lease: a share of machines that are held already.
    within: Machines | None = None
    meter: UsageMeter | None = None  # of the lease that holds them
    host_check: HostCheck | None = None
    # A server fails with its first crash. Any other job gets `patience_s` to move on.
    server_layout: RankLayout | None = None
    patience_s: float = COMMAND_PATIENCE_S
    # For a job that needs others: the watchdogs of them all, and its own name among them.
    group: WatchdogGroup | None = None
    role: str | None = None
