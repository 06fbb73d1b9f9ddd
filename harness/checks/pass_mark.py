"""How many right answers are enough, where each answer is right or wrong."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cache

from harness.core.stats import binomial_at_most, solve

POWER = 0.95


@dataclass(frozen=True)
class PassMark:
    correct: int
    total: int
    reason: str


def mark_for_floor(floor: float, total: int) -> PassMark:
    return PassMark(math.ceil(round(floor * total, 9)), total, f"the floor is {floor:g}")


@cache  # a run asks after each wrong answer
def mark_for_reference(reference: float, total: int, false_alarm_rate: float) -> PassMark:
    """The exact one-sided binomial test."""
    correct = bisect_right(
        range(total), false_alarm_rate, key=lambda n: binomial_at_most(n, total, reference)
    )
    caught = solve(lambda rate: binomial_at_most(correct - 1, total, rate) > POWER)
    reason = (
        f"against {reference:g}, false alarms are at most {false_alarm_rate * 100:g}%, and a drop "
        f"of {(reference - caught) * 100:.1f} points is caught {POWER:.0%} of the time"
    )
    return PassMark(correct, total, reason)
