"""The ranks' part of `ep bench`. Whatever is timed has first been checked at that size."""

import itertools
import statistics
import sys
import time
from collections.abc import Callable, Sequence

import torch

from harness.ep.cases import timed_case
from harness.ep.job import FIXED_SLOT_MODES, Mode, Operation
from harness.ep.ranks.crew import Crew
from harness.ep.ranks.endpoint import Step
from harness.ep.ranks.inputs import World
from harness.ep.ranks.reference import copies_for
from harness.ep.ranks.rendezvous import Meeting
from harness.ep.reports import Timing, Transfer, tell

SAMPLES = 5
LONG_SAMPLE_S = 0.5
FUSED_REPEATS = 10
COPY_BYTES = {"cuda": 1 << 30, "cpu": 1 << 24}

# They are numbered, since a line that is repeated is no progress.
_slow_samples = itertools.count(1)


def bench(crew: Crew, meeting: Meeting) -> None:
    for mode in crew.job.modes:
        _time_mode(crew, mode, meeting.size)
    _time_copy(crew)
    for source, target in itertools.permutations(range(meeting.size), 2):
        meeting.barrier()  # one pair at a time, so that a slow one stands out
        for endpoint in crew.endpoints:
            if part := endpoint.transfer(source, target):
                seconds = median_s([part[0]], crew.synchronize, 4)
                if endpoint.rank == source:
                    tell(Transfer(source, target, part[1], seconds))
    meeting.barrier()


def median_s(steps: Sequence[Step], synchronize: Callable[[], None], repeats: int) -> float:
    """By the host's clock, launches included."""
    samples = []
    # The first is a warm-up, which also brings the ranks into step.
    for _ in range(1 + SAMPLES):
        start = time.perf_counter()
        for step in list(steps) * repeats:
            step()
        synchronize()
        samples.append((time.perf_counter() - start) / repeats)
        if samples[-1] * repeats > LONG_SAMPLE_S:  # or the watchdog takes a slow link for a hang
            took_s = samples[-1] * repeats
            print(f"slow sample {next(_slow_samples)} took {took_s:.1f} s", file=sys.stderr)
    return statistics.median(samples[1:])


def _time_mode(crew: Crew, mode: Mode, ranks: int) -> None:
    case = timed_case(crew.job, mode)
    world = crew.check(case)
    groups: list[list[Operation]] = [["dispatch"], ["combine"]]
    if mode == "all-reduce":
        groups = [["all-reduce"]]
    elif mode in FIXED_SLOT_MODES:  # either alone would partly fit the cache
        groups = [["dispatch", "combine"]]
    elif mode == "fp8" and "bf16" in crew.job.modes:  # the combine is the same
        groups = [["dispatch"]]
    if crew.device.type == "cpu":
        repeats = 1
    elif mode in FIXED_SLOT_MODES:
        repeats = 20
    else:
        repeats = 3
    for operations in groups:
        fused = [
            endpoint.fused(
                [step for op in operations for step in endpoint.steps(op)] * FUSED_REPEATS
            )
            for endpoint in crew.endpoints
        ]
        seconds = median_s(fused, crew.synchronize, repeats) / FUSED_REPEATS
        crew.stop_if_timed_out(case)
        rows = _rows_between(world, mode, ranks)
        for endpoint in crew.endpoints:
            tell(Timing(endpoint.rank, mode, operations, seconds, rows[endpoint.rank]))


def _rows_between(world: World, mode: Mode, ranks: int) -> list[list[int]]:
    sources = (copies_for(target, world, mode)[1] // world.starts[1] for target in range(ranks))
    rows: list[list[int]] = torch.stack([s.bincount(minlength=ranks) for s in sources], 1).tolist()
    return rows


def _time_copy(crew: Crew) -> None:
    rank, size = crew.endpoints[0].rank, COPY_BYTES[crew.device.type]
    source, target = torch.randint(256, (2, size), dtype=torch.uint8, device=crew.device)
    seconds = median_s([lambda: target.copy_(source)], crew.synchronize, 40)
    tell(Transfer(rank, rank, size, seconds))
