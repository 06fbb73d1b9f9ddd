"""Run a job's ranks on leased machines, under the watchdog, and collect their reports."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness.core.progress import ProgressFn
from harness.ep.blame import describe_timeouts
from harness.ep.job import EpJob
from harness.ep.job_spec import job_spec_for
from harness.ep.reports import Mismatch, RankProgress, Report, Timeout, report_in
from harness.runtime.host.log_follower import LogFollower
from harness.runtime.nodes.machines import NodeLease
from harness.runtime.options import RunOptions
from harness.runtime.run_job import run_job
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.runtime.watchdog.watchdog import TICK_S

# How long to wait for the other ranks' reports after the first one of a failure.
GATHER_S = 1.5
SAY_INTERVAL_S = 10


class Execution(NamedTuple):
    reports: list[Report]
    verdict: Verdict | None  # on a hang or a death; wrong results are only in the reports
    devices: list[str]  # of each rank
    host_warnings: list[str]


def execute(
    job: EpJob, python: Path, options: RunOptions, folder: Path, say: ProgressFn
) -> Execution:
    with run_job(job_spec_for(job, python, options), options, folder, say) as running:
        watchdog, leases = running.watchdog, running.leases
        inbox = _Inbox(running.job.logs, say)
        while not (watchdog.verdict or running.has_succeeded or inbox.is_conclusive):
            time.sleep(TICK_S)
            inbox.read()
        inbox.read()
        if timeouts := [report for report in inbox.reports if isinstance(report, Timeout)]:
            watchdog.report(describe_timeouts(timeouts, job.timeout_s))
        devices = [_name_device(leases[place.node], place.gpu) for place in job.places]
        return Execution(inbox.reports, watchdog.await_verdict(), devices, running.host_warnings)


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
        rounds = 0
        if isinstance(report, RankProgress):
            rounds = report.soak_rounds
        # The suite goes on after a mismatch, since the pattern of failures is a clue.
        if isinstance(report, Timeout) or (self._has_mismatch and rounds):
            self._ends_at = min(self._ends_at, now + GATHER_S)
        if not rounds:
            self._said_at = now
        elif now - self._said_at > SAY_INTERVAL_S:
            self._said_at = now
            self._say(f"soak round {rounds}")


def _name_device(lease: NodeLease, gpu: int | None) -> str:
    name = "the CPU"
    if gpu is not None:
        name = f"GPU {lease.gpus[gpu].index} ({lease.gpus[gpu].uuid})"
    if lease.node:
        name += f" of {lease.node}"
    return name
