"""The result of a job: ep.json in its evidence, and the output of --json."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from harness.core.records import Diagnosis, Suspect
from harness.ep import cases
from harness.ep.job import EpJob
from harness.ep.rates import Rates
from harness.ep.reports import Mismatch, RankProgress, Report, Timeout


class CaseTally(msgspec.Struct):
    """Counts for the suite at one size, or for the soak. A case has run once every rank ran it."""

    part: Literal["suite", "soak"]
    ranks: int
    planned: int
    run: int
    failed: int


class EpOutcome(msgspec.Struct, kw_only=True):
    format: int = 1
    outcome: Literal["passed", "failed", "hung"]
    runner: str
    job: EpJob
    command: str = ""  # that runs it again
    devices: list[str] = []  # of each rank
    host_warnings: list[str] = []
    seconds: float
    tallies: list[CaseTally] = []
    rates: Rates | None = None
    mismatches: list[Mismatch] = []
    timeouts: list[Timeout] = []
    diagnosis: Diagnosis = msgspec.field(default_factory=Diagnosis)
    suspects: list[Suspect] = []
    stacks: list[str] = []
    has_lost_a_node: bool = False
    evidence: str


def tally(job: EpJob, reports: Sequence[Report]) -> list[CaseTally]:
    latest = {(r.size, r.rank): r for r in reports if isinstance(r, RankProgress)}
    wrong = {(r.size, r.number) for r in reports if isinstance(r, Mismatch)}
    tallies = []
    for size in job.sizes:
        ranks = [latest.get((size, rank), RankProgress(rank, size, 0, 0)) for rank in range(size)]
        planned = len(list(cases.suite(job, size)))
        in_soak = [number >= planned for of_size, number in wrong if of_size == size]
        tallies.append(
            CaseTally("suite", size, planned, min(r.cases for r in ranks), in_soak.count(False))
        )
        if job.soak_rounds and size == job.sizes[-1]:
            rounds = min(rank.soak_rounds for rank in ranks)
            tallies.append(CaseTally("soak", size, job.soak_rounds, rounds, in_soak.count(True)))
    return tallies
