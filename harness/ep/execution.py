"""Run a job's ranks on leased machines, under the watchdog, and collect their reports."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from harness.core.paths import cache_folder
from harness.core.progress import ProgressFn
from harness.ep.blame import describe_timeouts
from harness.ep.host_check import admission_for, probe_request_for
from harness.ep.job import EpJob
from harness.ep.reports import Mismatch, RankProgress, Report, Timeout, report_in
from harness.runtime.host.log_follower import LogFollower
from harness.runtime.nodes.cluster import connect
from harness.runtime.nodes.local_machine import occupy
from harness.runtime.nodes.machines import Launcher, Machines, Needs, NodeLease, cuda_env
from harness.runtime.nodes.slurm import allocate
from harness.runtime.options import RunOptions
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.runtime.watchdog.watchdog import TICK_S, Watchdog

STALL_S = 30
# After the first report of a failure, for the other ranks' to come in.
GATHER_S = 1.5
SAY_INTERVAL_S = 10

_RANKS = Path(__file__).with_name("ranks") / "__main__.py"


class Execution(NamedTuple):
    reports: list[Report]
    verdict: Verdict | None  # on a hang or a death; wrong results are only in the reports
    devices: list[str]  # of each rank
    host_warnings: list[str]


def execute(
    job: EpJob, python: Path, options: RunOptions, folder: Path, say: ProgressFn
) -> Execution:
    with ExitStack() as stack:
        machines = stack.enter_context(_hold_machines(job, options, folder, say))
        leases = machines.leases
        launchers = [_launcher(job, python, options, leases, node) for node in range(len(leases))]
        snapshots = machines.inspect(probe_request_for(launchers, options, folder))
        host_warnings = admission_for(job, options).check(snapshots, folder, say)
        running = stack.enter_context(machines.run(launchers))
        stall_s = options.stall_s or STALL_S
        if job.backend == "kernels":  # their own timeout knows more, so it must come first
            stall_s += job.timeout_s
        watchdog = stack.enter_context(Watchdog(running, folder, options.signatures, stall_s))
        inbox = _Inbox(running.logs, say)
        all_well = dict.fromkeys(range(len(leases)), 0)
        while not (watchdog.verdict or running.exit_codes() == all_well or inbox.is_conclusive):
            time.sleep(TICK_S)
            inbox.read()
        inbox.read()
        if timeouts := [report for report in inbox.reports if isinstance(report, Timeout)]:
            watchdog.report(describe_timeouts(timeouts, job.timeout_s))
        devices = [_name_device(leases[place.node], place.gpu) for place in job.places]
        return Execution(inbox.reports, watchdog.await_verdict(), devices, host_warnings)


class _Inbox:
    def __init__(self, logs: Sequence[Path], say: ProgressFn) -> None:
        self.reports: list[Report] = []
        self._followers, self._say = list(map(LogFollower, logs)), say
        self._has_mismatch, self._ends_at, self._said_at = False, math.inf, time.monotonic()

    @property
    def is_conclusive(self) -> bool:
        return time.monotonic() > self._ends_at

    def read(self) -> None:
        for follower in self._followers:
            while lines := follower.new_lines():
                for report in filter(None, map(report_in, lines)):
                    self._take(report, time.monotonic())

    def _take(self, report: Report, now: float) -> None:
        self.reports.append(report)
        self._has_mismatch |= isinstance(report, Mismatch)
        rounds = report.soak_rounds if isinstance(report, RankProgress) else 0
        # The suite goes on after a mismatch, since the pattern of failures is a clue.
        if isinstance(report, Timeout) or (self._has_mismatch and rounds):
            self._ends_at = min(self._ends_at, now + GATHER_S)
        if not rounds:
            self._said_at = now
        elif now - self._said_at > SAY_INTERVAL_S:
            self._said_at = now
            self._say(f"soak round {rounds}")


@contextmanager
def _hold_machines(
    job: EpJob, options: RunOptions, folder: Path, say: ProgressFn
) -> Iterator[Machines]:
    runner, leases = options.runner, options.leases
    needs = Needs(
        holder=f"ep {job.task}",
        runner=runner,
        gpu_count=len({place.gpu for place in job.places} - {None}),
        lease_folder=str(leases.folder),
        lease_timeout_s=leases.timeout_s,
        may_share_gpus=job.allows_neighbours,
    )
    if not options.uses_slurm:
        with occupy(needs, options.gpus, folder, say) as machine:
            yield machine
        return
    with (
        allocate(runner, runner.nodes, folder, leases.timeout_s, say) as allocation,
        connect(allocation, runner, folder, say) as cluster,
        cluster.occupy(needs),
    ):
        yield cluster


def _name_device(lease: NodeLease, gpu: int | None) -> str:
    name = "the CPU" if gpu is None else f"GPU {lease.gpus[gpu].index} ({lease.gpus[gpu].uuid})"
    return f"{name} of {lease.node}" if lease.node else name


def _launcher(
    job: EpJob, python: Path, options: RunOptions, leases: Sequence[NodeLease], node: int
) -> Launcher:
    lease = leases[node]
    env = {
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "1",
        "MOE_HARNESS_CACHE": str(cache_folder()),
        # A stream that shared a hardware queue with a waiting one would wait too.
        **({"CUDA_DEVICE_MAX_CONNECTIONS": "32"} if job.uses_streams else {}),
        **({"GLOO_SOCKET_IFNAME": lease.interface} if lease.interface else {}),
        **({} if lease.node else {"NCCL_SOCKET_IFNAME": "lo"}),
        **options.runner.env,
        "RANK": "",
        "MASTER_ADDR": leases[0].address,
        "MASTER_PORT": str(leases[0].first_port),
        **cuda_env(lease.gpus),
    }
    return Launcher([str(python), "-P", str(_RANKS), job.to_json(), str(node)], env, lease.node)
