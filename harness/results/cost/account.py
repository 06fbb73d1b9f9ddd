"""Add up leases, by launch and by phase."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from harness.core.usage import PHASES, Phase, Usage

HOUR_S = 3600


@dataclass(frozen=True)
class LeaseCost:
    usage: Usage
    machine: str
    known_failure_s: float = 0
    was_repeated: bool = False
    was_predicted: bool = False  # it ran out of memory, as the planner had said it would
    server: Hashable = None  # equal for leases that started the same server

    def hours(self, *phases: Phase) -> float:
        """With no phase named, of them all."""
        return self.hours_in(sum(self.usage.phases_s.get(p, 0) for p in phases or PHASES))

    @property
    def known_failure_hours(self) -> float:
        return min(self.hours_in(self.known_failure_s), self.hours())

    def hours_in(self, seconds: float) -> float:
        """A machine without GPUs counts as one."""
        return max(self.usage.gpus, 1) * seconds / HOUR_S


@dataclass(frozen=True)
class Account:
    leases: Sequence[LeaseCost]

    @classmethod
    def of(cls, leases: Sequence[LeaseCost]) -> "Account":
        """Hours on a CPU cannot be added to GPU-hours, so they count only by themselves."""
        return cls([lease for lease in leases if lease.usage.gpus] or leases)

    @property
    def unit(self) -> str:
        has_gpus = any(lease.usage.gpus for lease in self.leases)
        return "GPU-hours" if has_gpus else "machine-hours"

    def hours(self, *phases: Phase) -> float:
        return sum(lease.hours(*phases) for lease in self.leases)

    @property
    def known_failure_hours(self) -> float:
        return sum(lease.known_failure_hours for lease in self.leases)

    def by_launch(self) -> dict[tuple[str, str], "Account"]:
        """By the launch's id and its machine, the dearest first."""
        groups = defaultdict(list)
        for lease in self.leases:
            groups[lease.usage.launch, lease.machine].append(lease)
        accounts = {key: Account(leases) for key, leases in groups.items()}
        return dict(sorted(accounts.items(), key=lambda entry: -entry[1].hours()))


def launches_of(leases: Iterable[LeaseCost]) -> list[str]:
    return list(dict.fromkeys(lease.usage.launch for lease in leases))
