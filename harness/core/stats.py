"""The distributions that verdicts rest on. SciPy would cost 150 MB, and a second to import."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, stdev

MIN_PAST_RUNS = 5
FALSE_ALARM_RATE = 0.001  # for each value that is judged against history
MIN_SLACK = 0.03


def usual_range(past: Sequence[float]) -> tuple[float, float]:
    """Where the next run falls, unless something has changed: Student's prediction interval."""
    mean, runs = fmean(past), len(past)
    noise = t_with_tail(FALSE_ALARM_RATE, runs - 1) * stdev(past) * (1 + 1 / runs) ** 0.5
    slack = max(noise, MIN_SLACK * mean)
    return mean - slack, mean + slack


def binomial_at_most(count: int, trials: int, rate: float) -> float:
    if rate in (0, 1):
        return float(count >= rate * trials)

    def log_chance(k: int) -> float:
        ways = math.lgamma(trials + 1) - math.lgamma(k + 1) - math.lgamma(trials - k + 1)
        return ways + k * math.log(rate) + (trials - k) * math.log1p(-rate)

    return sum(math.exp(log_chance(k)) for k in range(count + 1))


def chance_of_scores(scores: Iterable[float], mean: float) -> float:
    """The p-value of independent scores from 0 to 1, if their true mean is at least `mean`.

    Gaffke's test, which assumes no distribution: add one perfect score, weigh each score by an
    exponential draw, and take the chance that the weighted mean reaches `mean`. For scores of 0 and
    1 that is the binomial tail. It never falls when a score rises.
    """
    gaps = Counter(score - mean for score in scores)
    if mean == 1:
        return float(set(gaps) == {0})
    gaps[1 - mean] += 1
    return _exponentials_above_zero(gaps)


def _exponentials_above_zero(weights: Counter[float]) -> float:
    """The chance that a weighted sum of exponential draws is positive, or 1 if that is usual.

    The exact sum takes quadratic time, so this is Lugannani and Rice's saddlepoint formula.
    """
    terms = weights.items()

    def is_below_saddle(tilt: float) -> bool:
        return sum(count * weight / (1 - tilt * weight) for weight, count in terms) < 0

    tilt = solve(is_below_saddle, high=1 / max(weights))
    cumulant = -sum(count * math.log1p(-tilt * weight) for weight, count in terms)
    if cumulant > -1e-6:  # the formula divides by zero at the centre
        return 1.0
    variance = sum(count * (weight / (1 - tilt * weight)) ** 2 for weight, count in terms)
    distance = math.sqrt(-2 * cumulant)
    density = math.exp(cumulant) / math.sqrt(2 * math.pi)
    skew = 1 / (tilt * math.sqrt(variance)) - 1 / distance
    return math.erfc(distance / math.sqrt(2)) / 2 + density * skew


def t_above(t: float, freedom: int) -> float:
    """The upper tail of Student's t, which is a finite series for whole degrees of freedom."""
    angle, is_odd = math.atan(t / math.sqrt(freedom)), freedom % 2
    cosine = math.cos(angle)
    term, series = cosine**is_odd, 0.0
    for power in range(is_odd, freedom - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    within = math.sin(angle) * series
    if is_odd:
        within = 2 / math.pi * (angle + within)
    return (1 - within) / 2


def t_with_tail(tail: float, freedom: int) -> float:
    return solve(lambda t: t_above(t, freedom) > tail, high=1e4)


def solve(is_too_low: Callable[[float], bool], high: float = 1.0) -> float:
    low = 0.0
    for _ in range(40):
        middle = (low + high) / 2
        if is_too_low(middle):
            low = middle
        else:
            high = middle
    return low
