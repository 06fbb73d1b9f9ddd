"""The ranks that this process runs, and how one case is run on them."""

import itertools
import random
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

import torch

from harness.ep.cases import EpCase
from harness.ep.job import EpJob, FaultKind, Mode, Operation
from harness.ep.ranks import compare, reference
from harness.ep.ranks.device import synchronize
from harness.ep.ranks.endpoint import Endpoint
from harness.ep.ranks.inputs import Inputs, World
from harness.ep.reports import Mismatch, tell

JITTER_ODDS, MAX_JITTER_US = 0.15, 1000

Judge = Callable[[Endpoint], compare.Difference | None]


@dataclass
class Crew:
    job: EpJob
    endpoints: Sequence[Endpoint]
    device: torch.device
    inputs: Inputs
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def synchronize(self) -> None:
        synchronize(self.device)

    def check(self, case: EpCase) -> World:
        """Reports whatever differs from the reference."""
        world, mode, number = self.inputs.world_of(case), case.mode, next(self.numbers)
        first: Operation = "all-reduce" if mode == "all-reduce" else "dispatch"

        def as_sent(rows: torch.Tensor, endpoint: Endpoint, operation: Operation) -> torch.Tensor:
            is_struck = self._is_struck("flipped-bit", endpoint, operation)
            if is_struck:
                return _flip_a_bit(rows, operation, mode)
            return rows

        def judge_dispatch(endpoint: Endpoint) -> compare.Difference | None:
            delivery = endpoint.delivery()
            difference = compare.of_dispatch(delivery, endpoint.rank, world, mode)
            endpoint.stage_replies(as_sent(reference.replies_to(delivery), endpoint, "combine"))
            return difference

        def judge_combine(endpoint: Endpoint) -> compare.Difference | None:
            roundings = endpoint.early_roundings("combine")
            return compare.of_combine(endpoint.result(), endpoint.rank, world, mode, roundings)

        def judge_all_reduce(endpoint: Endpoint) -> compare.Difference | None:
            roundings = endpoint.early_roundings("all-reduce")
            return compare.of_all_reduce(endpoint.result(), endpoint.rank, world, roundings)

        self.synchronize()
        for endpoint in self._in_turn():
            batch = world.batch_of(endpoint.rank)
            endpoint.stage(replace(batch, tokens=as_sent(batch.tokens, endpoint, first)), mode)
        if mode == "all-reduce":
            self._perform("all-reduce", judge_all_reduce, case, number)
        else:
            self._perform("dispatch", judge_dispatch, case, number)
            self._perform("combine", judge_combine, case, number)
        return world

    def stop_if_timed_out(self, case: EpCase) -> None:
        if sum(self._tells_timeout(endpoint, case) for endpoint in self._in_turn()):
            _stand_still()

    def _perform(self, operation: Operation, judge: Judge, case: EpCase, number: int) -> None:
        present = [e for e in self.endpoints if not self._is_struck("missing-rank", e, operation)]
        jitter = random.Random(f"{case.seed} {operation} {self.endpoints[0].rank}")
        for steps in zip(*(endpoint.steps(operation) for endpoint in present), strict=True):
            for endpoint, step in zip(present, steps, strict=True):
                if case.has_jitter and jitter.random() < JITTER_ODDS:
                    endpoint.delay(jitter.randrange(MAX_JITTER_US))
                step()
        is_broken = len(present) < len(self.endpoints)
        # Shuffled, since the rank that is looked at first shows best whether its wait held.
        for endpoint in self._in_turn(jitter.sample(present, len(present))):
            if self._tells_timeout(endpoint, case):
                is_broken = True
            elif difference := judge(endpoint):
                where = str(case), len(case.tokens), number, operation
                tell(Mismatch(endpoint.rank, *where, *difference))
        if is_broken:
            _stand_still()

    def _tells_timeout(self, endpoint: Endpoint, case: EpCase) -> bool:
        if timeout := endpoint.timeout(str(case)):
            tell(timeout)
        return timeout is not None

    def _in_turn(self, endpoints: Sequence[Endpoint] | None = None) -> Iterator[Endpoint]:
        if endpoints is None:
            endpoints = self.endpoints
        for endpoint in endpoints:
            with endpoint.stream():
                yield endpoint

    def _is_struck(self, kind: FaultKind, endpoint: Endpoint, operation: Operation) -> bool:
        return bool(self.job.fault and self.job.fault.strikes(kind, endpoint.rank, operation))


def _flip_a_bit(rows: torch.Tensor, operation: Operation, mode: Mode) -> torch.Tensor:
    flipped = rows.clone()
    if operation == "dispatch":  # in one token, and the lowest bit that is sure to travel
        flipped.view(torch.int16)[:1, 0] ^= 1 if mode == "bf16" else -(1 << 15)
    else:  # in every row, since one wrong sum would not show whose term it was
        flipped.view(torch.int16)[:, 0] ^= 1 << 14
    return flipped


def _stand_still() -> NoReturn:
    """Peers may still use this rank's memory. The harness ends them all together."""
    while True:
        signal.pause()
