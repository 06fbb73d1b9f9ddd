from dataclasses import dataclass, field, replace
from typing import Protocol

from harness.core.records import Parity


class PastValuesFn(Protocol):
    def __call__(
        self, metric: str, *, machine: str | None = None, one_per_machine: bool = False
    ) -> list[float]:
        """From main's passing runs, the latest first. A `machine` leaves out the others' runs."""


@dataclass
class CheckResults:
    """What the running test's checks found, and what they can look up about other tests."""

    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    parities: list[Parity] = field(default_factory=list)
    leases: list[str] = field(default_factory=list)  # the folders of its own jobs
    past_values: PastValuesFn = lambda metric, **selection: []
    # By launch id and probe, for every test of this process.
    baselines: dict[tuple[str, str], Parity] = field(default_factory=dict)

    def take(self) -> "CheckResults":
        """Return a copy, and clear what belongs to one test."""
        written = replace(self)
        self.metrics, self.notes, self.parities, self.leases = {}, [], [], []
        return written
