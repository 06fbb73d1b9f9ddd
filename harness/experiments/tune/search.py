"""Which fraction to try next.

Headroom falls along a line as the fraction rises, with the free memory before the weights as its
slope. So one server that survives the load gives the answer, and a second confirms it. Bisection is
only for when the line fails.
"""

from collections.abc import Sequence

from harness.experiments.tune.trial import Goal, Trial

RESOLUTION = 0.005
HIGHEST = 0.995
# Headroom beyond the margin. The search aims at the first, since no two starts are quite alike,
# and accepts up to the second.
AIM_GIB, TOLERANCE_GIB = 0.3, 0.75
# After an OOM, for the graphs and activations that the server never came to allocate.
RETREAT_GIB = 6


def best_of(trials: Sequence[Trial]) -> Trial | None:
    """The highest good trial under every fraction that was too high."""
    ceiling = min((trial.fraction for trial in trials if trial.outcome == "too-high"), default=1)
    good = (trial for trial in trials if trial.outcome == "good" and trial.fraction < ceiling)
    return max(good, key=lambda trial: trial.fraction, default=None)


def next_fraction(trials: Sequence[Trial], goal: Goal, gpu_gib: float) -> float | None:
    """None when there is nothing more to learn."""
    if trials[-1].outcome in ("unrelated", "no-room") or _is_close_enough(best_of(trials), goal):
        return None
    floor = max(trial.floor or 0 for trial in trials)
    low = max([floor, *(t.fraction for t in trials if t.outcome != "too-high")])
    high = min([1, *(t.gate or t.fraction for t in trials if t.outcome == "too-high")])
    if round(high - low, 6) <= RESOLUTION:
        return None
    slope_gib = min(trial.free_before_load_gib or gpu_gib for trial in trials)
    guess = _guess(trials, goal, slope_gib)
    if guess is not None:
        guess = max(guess, floor + RESOLUTION)  # if the lowest with a pool is too high, all are
    if guess is None or not low < round(guess, 3) < high:
        guess = (low + high) / 2
    return round(guess, 3)


def _is_close_enough(best: Trial | None, goal: Goal) -> bool:
    if not best or best.headroom_gib is None:
        return False
    # A pool at its cap, less the rounding to pages, gains nothing from a higher fraction.
    if goal.max_total_tokens and (best.kv_tokens or 0) > goal.max_total_tokens - 256:
        return True
    return best.headroom_gib <= goal.margin_gib + TOLERANCE_GIB


def _guess(trials: Sequence[Trial], goal: Goal, slope_gib: float) -> float | None:
    too_high = [trial for trial in trials if trial.outcome == "too-high"]
    gates = [trial.gate - RESOLUTION / 2 for trial in too_high if trial.gate]
    if points := [(t.fraction, t.headroom_gib) for t in trials if t.headroom_gib is not None]:
        return min(_along_line(points, goal.margin_gib + AIM_GIB, slope_gib), HIGHEST, *gates)
    if too_high:
        last = too_high[-1]
        retreat_gib = last.lacking_gib + goal.margin_gib + RETREAT_GIB * 2.0 ** (len(too_high) - 1)
        return (last.gate or last.fraction) - retreat_gib / slope_gib
    return None


def _along_line(points: Sequence[tuple[float, float]], aim_gib: float, slope_gib: float) -> float:
    fraction, headroom_gib = points[-1]
    # Buffers that grow with the pool make the line steeper, which two points can show.
    if len(points) > 1 and abs(step := fraction - points[-2][0]) >= RESOLUTION:
        slope_gib = max((points[-2][1] - headroom_gib) / step, slope_gib)
    return fraction + (headroom_gib - aim_gib) / slope_gib
