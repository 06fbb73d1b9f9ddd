"""In which order the sides start, what the rounds so far show, and when to stop. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from harness.experiments.compare.metric_names import is_worse
from harness.experiments.compare.ratio import Ratio, estimate_ratio

FALSE_ALARM_RATE = 0.05  # of a whole comparison

SideName = Literal["before", "after"]
Verdict = Literal["slower", "unclear", "faster", "same"]
Metrics = Mapping[str, float]

SIDES: tuple[SideName, ...] = ("before", "after")
_WORST_FIRST: tuple[Verdict, ...] = ("slower", "unclear", "faster", "same")


@dataclass(frozen=True)
class Finding:
    metric: str
    ratio: Ratio | None  # None if a start did not measure it as a positive number
    verdict: Verdict | None  # None if it is not judged


class SequentialTest:
    def __init__(self, judged: Sequence[str], max_rounds: int, tolerance: float) -> None:
        self.judged, self.max_rounds, self.tolerance = judged, max_rounds, tolerance
        self.rounds: list[list[tuple[SideName, Metrics]]] = []

    @property
    def next_order(self) -> list[SideName]:
        """A steady drift cancels within a round, and each side opens every other round."""
        if len(self.rounds) % 2:
            return ["after", "before", "before", "after"]
        return ["before", "after", "after", "before"]

    def add_round(self, starts: Sequence[Metrics]) -> None:
        """`starts` are in `next_order`."""
        self.rounds.append(list(zip(self.next_order, starts, strict=True)))

    @property
    def verdict(self) -> Verdict:
        """The worst of the judged metrics'."""
        verdicts = {self._finding(metric).verdict for metric in self.judged}
        return next((verdict for verdict in _WORST_FIRST if verdict in verdicts), "unclear")

    @property
    def is_over(self) -> bool:
        return self.verdict != "unclear" or len(self.rounds) >= self.max_rounds

    def findings(self) -> list[Finding]:
        """Of every metric, with the judged ones first."""
        measured = [name for starts in self.rounds for _, metrics in starts for name in metrics]
        return list(map(self._finding, dict.fromkeys([*self.judged, *measured])))

    def _finding(self, metric: str) -> Finding:
        ratio = self._ratio(metric)
        if metric not in self.judged:
            return Finding(metric, ratio, None)
        return Finding(metric, ratio, _judge(metric, ratio, self.tolerance) if ratio else "unclear")

    def _ratio(self, metric: str) -> Ratio | None:
        values = [
            (_values(starts, "before", metric), _values(starts, "after", metric))
            for starts in self.rounds
        ]
        if not values or any(min(*before, *after) <= 0 for before, after in values):
            return None
        # Each judged metric may raise a false alarm after each round, so they all share the rate.
        chances = self.max_rounds * len(self.judged)
        return estimate_ratio(values, FALSE_ALARM_RATE / chances)


def _values(starts: Sequence[tuple[SideName, Metrics]], side: SideName, metric: str) -> list[float]:
    return [metrics.get(metric, 0) for name, metrics in starts if name == side]


def _judge(metric: str, ratio: Ratio, tolerance: float) -> Verdict:
    if 1 - tolerance <= ratio.low and ratio.high <= 1 + tolerance:
        return "same"
    if ratio.low <= 1 <= ratio.high or abs(ratio.value - 1) <= tolerance:
        return "unclear"
    return "slower" if is_worse(metric, ratio.value) else "faster"
