"""One rank's end of a back end."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch

from harness.ep.job import Mode, Operation
from harness.ep.ranks.inputs import Batch
from harness.ep.ranks.reference import Delivery
from harness.ep.reports import Timeout

Step = Callable[[], None]


class Endpoint(ABC):
    rank: int

    @abstractmethod
    def stage(self, batch: Batch, mode: Mode) -> None:
        """Take the input of a dispatch or an all-reduce."""

    @abstractmethod
    def steps(self, operation: Operation) -> list[Step]:
        """A step waits only for earlier steps of its peers, so one thread can run many ranks."""

    @abstractmethod
    def delivery(self) -> Delivery:
        """What the dispatch brought."""

    @abstractmethod
    def stage_replies(self, replies: torch.Tensor) -> None:
        """Take the input of a combine: a row for each of the delivery's."""

    @abstractmethod
    def result(self) -> torch.Tensor:
        """Of the combine or the all-reduce."""

    def transfer(self, source: int, target: int) -> tuple[Step, int] | None:
        """This rank's part in a plain write, and its bytes. None if it has no part."""
        return None

    def early_roundings(self, operation: Operation) -> int:
        """How often a term may be rounded to bf16 on its way into the sum."""
        return 0

    def timeout(self, case: str) -> Timeout | None:
        """The wait that has given up, if one has. A library's waits are the watchdog's business."""
        return None

    def stream(self) -> AbstractContextManager[object]:
        return nullcontext()

    def delay(self, duration_us: int) -> None:
        time.sleep(duration_us / 1e6)

    def fused(self, steps: list[Step]) -> Step:
        """The steps as one, at the least cost to the host."""

        def run() -> None:
            for step in steps:
                step()

        return run
