"""Lasting steps in a metric: binary segmentation with a t-test, after blips are taken out."""

import itertools
import math
import operator
import re
from collections.abc import Sequence
from functools import cache
from statistics import fmean, median
from typing import NamedTuple

from harness.core.records import SOLO_PHASES
from harness.core.stats import t_above

WINDOW_RUNS = 250
MIN_RUNS = 3  # on each side of a step
MAX_P_VALUE = 0.001
SHORT_SERIES_RUNS = 20
MIN_CHANGE = 0.005
# In medians of the change from one run to the next, which is about one standard deviation.
_BLIP_SIZE = 5

# Matched against a name's words. A rate, such as tokens_per_s, is no duration.
_RATE = re.compile(r"\b(per|tok|tokens|req) (s|sec|second)\b")
_LOWER_IS_BETTER = {
    "latency",
    "ttft",
    "itl",
    "time",
    "seconds",
    "s",
    "ms",
    "used",
    "peak",
    "error",
    "noise",
}
_HIGHER_IS_BETTER = {"accuracy", "score", "throughput", "tps", "headroom", "accept"}


class Shift(NamedTuple):
    start: int  # the index of the first value at the new level
    before: float
    after: float


def find_shifts(values: Sequence[float]) -> list[Shift]:
    if len(values) < 2 * MIN_RUNS:
        return []
    values = _without_blips(values)
    bounds = [0, *_steps(values), len(values)]
    levels = [fmean(values[start:end]) for start, end in itertools.pairwise(bounds)]
    shifts = map(Shift, bounds[1:-1], levels, levels[1:])
    return [s for s in shifts if abs(s.after - s.before) > MIN_CHANGE * abs(s.before)]


def standing(shifts: Sequence[Shift]) -> list[Shift]:
    """Without the steps that a later one took back."""
    kept: list[Shift] = []
    for shift in shifts:
        slack = abs(shift.after - shift.before) / 3
        undone = (n for n, old in enumerate(kept) if abs(shift.after - old.before) < slack)
        first_undone = next(undone, None)
        if first_undone is None:
            kept.append(shift)
        else:
            del kept[first_undone:]
    return kept


def direction(metric: str, shift: Shift) -> str:
    """`better` or `worse` if the metric's name tells, else `changed`."""
    words = set(_RATE.sub("tps", re.sub(r"[\W_]+", " ", metric.lower())).split())
    wants_less, wants_more = bool(words & _LOWER_IS_BETTER), bool(words & _HIGHER_IS_BETTER)
    wants_less |= metric.partition(".")[0] in SOLO_PHASES
    if metric.endswith("_accuracy"):  # the rest is an evaluation's name, such as time_qa
        wants_less = False
    if wants_less == wants_more:
        return "changed"
    has_risen = shift.after > shift.before
    return "better" if has_risen == wants_more else "worse"


def _jumps(values: Sequence[float]) -> tuple[list[float], float]:
    """The changes from run to run, and the size beyond which one is no noise."""
    jumps = list(map(abs, map(operator.sub, values[1:], values)))
    # A coarse metric, such as whole seconds, mostly repeats itself.
    return jumps, _BLIP_SIZE * (median(jumps) or fmean(jumps))


def _without_blips(values: Sequence[float]) -> Sequence[float]:
    """Replace one or two outliers by the median around them. A lasting step is not changed."""
    jumps, limit = _jumps(values)
    if max(jumps) <= limit:
        return values
    cleaned, width = list(values), 2 * MIN_RUNS - 1
    wild = (n + side for n, jump in enumerate(jumps) if jump > limit for side in (-1, 0, 1, 2))
    for n in set(wild).intersection(range(len(values))):
        start = max(0, min(n - width // 2, len(values) - width))
        if abs(values[n] - (typical := median(values[start : start + width]))) > limit:
            cleaned[n] = typical
    return cleaned


def _steps(values: Sequence[float], offset: int = 0) -> list[int]:
    if (count := len(values)) < 2 * MIN_RUNS or min(values) == max(values):
        return []
    mean = fmean(values)
    deviations = [value - mean for value in values]
    sums = list(itertools.accumulate(deviations))
    # How much of the variance a step after each value would explain.
    explained = list(map(operator.mul, map(operator.mul, sums, sums), _weights(count)))
    best = max(explained)
    variance = (sum(map(operator.mul, deviations, deviations)) - best) / (count - 2)
    if not _is_real(best, variance, count) and not _is_masked(best, variance, values):
        return []
    step = explained.index(best) + 1
    steps = _steps(values[:step], offset)
    if MIN_RUNS <= step <= count - MIN_RUNS:
        steps.append(offset + step)
    return steps + _steps(values[step:], offset + step)


def _is_real(explained: float, variance: float, count: int) -> bool:
    t = math.inf
    if variance > 0:
        t = math.sqrt(explained / variance)
    # A longer series has more places where chance can look like a step, so its limit is stricter.
    limit = MAX_P_VALUE * min(1, SHORT_SERIES_RUNS / count) ** 2
    return t > 3 and 2 * t_above(t, count - 2) < limit


def _is_masked(explained: float, variance: float, values: Sequence[float]) -> bool:
    """Other steps inflate the variance and can hide this one, so take the noise from the jumps."""
    if len(values) < SHORT_SERIES_RUNS:
        return False
    jumps, limit = _jumps(values)
    small = [jump for jump in jumps if jump <= limit]
    noise = sum(map(operator.mul, small, small)) / len(small) / 2
    return variance > 3 * noise and _is_real(explained, 2 * noise, len(values))


@cache
def _weights(count: int) -> list[float]:
    return [count / (left * (count - left)) for left in range(1, count)]
