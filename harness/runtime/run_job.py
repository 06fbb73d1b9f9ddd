"""The one way to run a job: lease, check the host, start, watch and tear down."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.core.progress import ProgressFn
from harness.runtime.host_check import HostChecker
from harness.runtime.job_spec import JobSpec
from harness.runtime.nodes.local_machine import occupy, without_lease
from harness.runtime.nodes.machines import (
    LeaseRequest,
    Machines,
    MemoryUse,
    Needs,
    NodeLease,
    ProcessSpec,
)
from harness.runtime.nodes.slurm import Allocation, allocate
from harness.runtime.options import RunOptions
from harness.runtime.usage_meter import MeteredJob, UsageMeter
from harness.runtime.watchdog.job import Job
from harness.runtime.watchdog.watchdog import Watchdog


class JobObserver:
    """Is told of each step as it happens, so that a job that is killed still leaves a record."""

    def on_allocated(self, allocation: Allocation) -> None:
        """Slurm has granted the nodes."""

    def on_leased(self, leases: Sequence[NodeLease]) -> None:
        """The job holds its GPUs and ports. Its processes are described after this call."""

    def on_host_checked(self, warnings: list[str]) -> None:
        """The doctor has nothing against the machines."""

    def on_starting(self, processes: Sequence[ProcessSpec], leases: Sequence[NodeLease]) -> None:
        """The processes are about to start."""

    def on_stopped(self, memory_use: Sequence[MemoryUse]) -> None:
        """The processes have ended."""

    def on_released(self, unreleased: Sequence[str]) -> None:
        """The lease has ended. There is a line for each node whose memory did not return."""


@dataclass(frozen=True)
class HeldMachines:
    machines: Machines
    processes: Sequence[ProcessSpec]  # that are to start on them
    host_warnings: list[str]
    meter: UsageMeter | None


@dataclass(frozen=True)
class RunningJob:
    job: Job
    watchdog: Watchdog
    machines: Machines
    host_warnings: list[str]
    meter: UsageMeter | None

    @property
    def leases(self) -> Sequence[NodeLease]:
        return self.machines.leases

    @property
    def has_succeeded(self) -> bool:
        return self.job.exit_codes() == dict.fromkeys(range(len(self.job.logs)), 0)


@contextmanager
def run_job(
    spec: JobSpec,
    options: RunOptions,
    folder: Path,
    say: ProgressFn,
    observer: JobObserver | None = None,
) -> Iterator[RunningJob]:
    """Leaving the context ends every process. Logs and snapshots go into `folder`."""
    observer = observer or JobObserver()
    with ExitStack() as stack:
        held = stack.enter_context(hold_machines(spec, options, folder, say, observer))
        stack.callback(lambda: observer.on_stopped(held.machines.memory_use))
        metered = MeteredJob(is_server=spec.server_layout is not None)
        if held.meter:
            stack.enter_context(held.meter.following(metered))
        job = stack.enter_context(held.machines.run(held.processes))
        watchdog = Watchdog(
            job,
            folder,
            options.signatures,
            spec.stall_s,
            spec.server_layout,
            spec.patience_s,
            spec.group,
            spec.role,
        )
        stack.enter_context(watchdog)
        metered.note_started(job.logs[0], watchdog)
        yield RunningJob(job, watchdog, held.machines, held.host_warnings, held.meter)


@contextmanager
def hold_machines(
    spec: JobSpec, options: RunOptions, folder: Path, say: ProgressFn, observer: JobObserver
) -> Iterator[HeldMachines]:
    """Lease and check the machines, and start nothing. Several jobs can then share them."""
    checker = HostChecker(spec.host_check, options, folder)
    machines: Machines | None = None
    with ExitStack() as stack:
        stack.callback(lambda: observer.on_released(machines.unreleased if machines else []))
        machines, meter = stack.enter_context(
            _take_machines(spec, options, folder, checker, say, observer)
        )
        observer.on_leased(machines.leases)
        processes = spec.processes(machines.leases)
        host_warnings = checker.admit(machines, processes, say)
        observer.on_host_checked(host_warnings)
        observer.on_starting(processes, machines.leases)
        yield HeldMachines(machines, processes, host_warnings, meter)


def _meter_for(lease: LeaseRequest, options: RunOptions, folder: Path) -> UsageMeter:
    # Slurm grants whole nodes.
    gpus = options.runner.gpus if options.uses_slurm else lease.gpu_count
    return UsageMeter(lease.holder, gpus * lease.node_count, folder)


@contextmanager
def _take_machines(
    spec: JobSpec,
    options: RunOptions,
    folder: Path,
    checker: HostChecker,
    say: ProgressFn,
    observer: JobObserver,
) -> Iterator[tuple[Machines, UsageMeter | None]]:
    runner, leases = options.runner, options.leases
    if spec.within:
        yield spec.within, spec.meter
        return
    if not spec.lease:
        yield without_lease(runner, options.gpus, folder, say), None
        return
    needs = Needs(spec.lease, runner, str(leases.folder), leases.timeout_s)
    with ExitStack() as stack:
        meter = stack.enter_context(_meter_for(spec.lease, options, folder))
        if not options.uses_slurm:
            with checker.on_refusal():
                machine = stack.enter_context(occupy(needs, options.gpus, folder, say, meter.start))
            yield machine, meter
            return
        # Imported late, since most runs have no cluster.
        from harness.runtime.nodes.cluster import connect

        allocation = stack.enter_context(
            allocate(runner, spec.lease.node_count, folder, leases.timeout_s, say)
        )
        meter.start()
        observer.on_allocated(allocation)
        cluster = stack.enter_context(connect(allocation, runner, folder, say))
        with checker.on_refusal(cluster):
            stack.enter_context(cluster.occupy(needs))
        yield cluster, meter
