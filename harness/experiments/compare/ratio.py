"""The ratio of one metric between the two sides, with its interval. A pure function."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from statistics import fmean

from harness.core.stats import t_with_tail

# One round's values: those of the starts of "before", and as many of "after".
RoundValues = tuple[Sequence[float], Sequence[float]]


@dataclass(frozen=True)
class Ratio:
    before: float  # a geometric mean, like the next
    after: float
    low: float  # the interval of after / before
    high: float

    @property
    def value(self) -> float:
        return self.after / self.before


def estimate_ratio(rounds: Sequence[RoundValues], error_rate: float) -> Ratio:
    """Student's interval on the logarithms, with each round as a block.

    A start is the unit, since the repeats within it share its noise. Each round has a level of
    its own, so a machine that changes between rounds does not widen the interval.
    """
    before = [value for values, _ in rounds for value in values]
    after = [value for _, values in rounds for value in values]
    level_before, level_after = fmean(map(math.log, before)), fmean(map(math.log, after))
    effect, squares = level_after - level_before, 0.0
    for of_before, of_after in rounds:
        without_effect = [*map(math.log, of_before), *(math.log(v) - effect for v in of_after)]
        level = fmean(without_effect)
        squares += sum((value - level) ** 2 for value in without_effect)
    freedom = len(before) + len(after) - len(rounds) - 1
    # Rounded values, such as whole seconds, can agree by chance and so seem to have no noise.
    rounding = _last_digit([*before, *after]) / math.exp(min(level_before, level_after))
    variance = max(squares / freedom, rounding**2 / 12)
    error = math.sqrt(variance * (1 / len(before) + 1 / len(after)))
    margin = _critical_t(error_rate, freedom) * error
    return Ratio(*map(math.exp, (level_before, level_after, effect - margin, effect + margin)))


def _last_digit(values: Iterable[float]) -> float:
    """What one unit in the last digit is worth: 0.01 for 1.25 and 3.5, and 1 for whole numbers."""
    exponents = (int(Decimal(repr(value)).normalize().as_tuple().exponent) for value in values)
    return 10.0 ** min(0, *exponents)


@cache
def _critical_t(error_rate: float, freedom: int) -> float:
    return t_with_tail(error_rate / 2, freedom)
