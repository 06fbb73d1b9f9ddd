"""The two distributions that verdicts rest on. SciPy has both, at 150 MB and a second to import."""

import math
from collections.abc import Callable, Sequence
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
