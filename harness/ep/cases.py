"""The conformance suite and the soak, as data. Every rank derives the same cases from the seed."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from harness.ep.job import EpJob, Mode

Routing = Literal["balanced", "skewed", "all-to-one", "masked", "empty"]

FEW_TOKENS = 127
SOAK_TOKENS = 48  # few, since races hide behind long copies


@dataclass(frozen=True)
class EpCase:
    name: str
    mode: Mode
    routing: Routing
    tokens: list[int]  # of each rank
    seed: int
    has_jitter: bool = False

    def __str__(self) -> str:
        return f"{self.name}, {self.mode}, {len(self.tokens)} ranks"


def suite(job: EpJob, size: int) -> Iterator[EpCase]:
    draw = random.Random(f"{job.seed} suite {size}")
    for mode in job.modes:
        most = job.shape.tokens_in(mode)
        few = min(most, FEW_TOKENS)
        odd = [draw.randrange(1, few + 1, 2) for _ in range(size)]
        plans: dict[str, tuple[Routing, list[int]]] = {
            "balanced": ("balanced", [most] * size),
            "skewed": ("skewed", [few] * size),
            "all-to-one": ("all-to-one", [most] * size),
            "masked": ("masked", [few] * size),
            "empty": ("empty", [few] * size),
            "odd counts": ("balanced", [1, *odd[1:]]),
            "an idle rank": ("balanced", [0, *odd[1:]]),
            "no tokens": ("balanced", [0] * size),
        }
        if mode == "all-reduce":  # which has no routing, and equal counts
            counts = {"full size": most, "odd counts": odd[0], "one token": 1}
            plans = {name: ("empty", [count] * size) for name, count in counts.items()}
        for name, (routing, tokens) in plans.items():
            yield EpCase(name, mode, routing, tokens, draw.getrandbits(63))


def soak(job: EpJob, size: int) -> Iterator[EpCase]:
    draw, most = random.Random(f"{job.seed} soak"), min(job.shape.tokens, SOAK_TOKENS)
    for round in range(1, job.soak_rounds + 1):
        mode, routing = draw.choice(job.modes), draw.choice(get_args(Routing))
        tokens = [draw.randint(0, most) for _ in range(size)]
        if mode == "all-reduce":
            tokens = [max(1, tokens[0])] * size
        yield EpCase(f"soak round {round}", mode, routing, tokens, draw.getrandbits(63), True)


def timed_case(job: EpJob, mode: Mode) -> EpCase:
    return EpCase("timed", mode, "balanced", [job.shape.tokens_in(mode)] * job.sizes[-1], job.seed)
