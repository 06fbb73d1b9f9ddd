"""Whether a solo run takes more memory or time than main's did. Pure functions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev

from harness.core.records import SOLO_PHASES
from harness.core.stats import MIN_PAST_RUNS, usual_range

STEP_TIMES = {"decode_step_ms": "a decode step", "prefill_step_ms": "a prefill step"}
# Memory hardly varies from run to run, so one past run is enough to judge it by.
MEMORY_RUNS = 5
MEMORY_SLACK_GIB = 0.5

Metrics = Mapping[str, float]
PastValues = Callable[[str], Sequence[float]]  # of a metric, the latest first


@dataclass(frozen=True)
class Regression:
    metric: str
    message: str


def memory_regression(now: Metrics, past: PastValues) -> Regression | None:
    """Each figure is held against its worst in main's recent runs."""

    def recent(name: str) -> Sequence[float]:
        return past(name)[:MEMORY_RUNS]

    if "outside_pools_gib" not in now or not recent("outside_pools_gib"):
        return None
    lost_headroom_gib = min(recent("headroom_gib")) - now["headroom_gib"]
    lost_tokens = min(recent("kv_tokens")) - now["kv_tokens"]
    effect = f"the headroom is {now['headroom_gib']:.2f} GiB ({-lost_headroom_gib:+z.2f}), "
    effect += f"and the pool has {now['kv_tokens']:,.0f} tokens ({-lost_tokens:+z,.0f})"

    def found(metric: str, what: str) -> Regression:
        return Regression(metric, f"more memory: {metric}: {what}; {effect}")

    if now["outside_pools_gib"] - max(recent("outside_pools_gib")) > MEMORY_SLACK_GIB:
        growth = {name: now[name] - median(recent(name)) for name in SOLO_PHASES}
        name = max(growth, key=growth.__getitem__)
        took = f"{SOLO_PHASES[name]} took {now[name]:.2f} GiB"
        return found(name, f"{took}, which is {growth[name]:.2f} GiB more than on main")
    if now["given_fraction"] != recent("given_fraction")[0]:  # which moves the pools on purpose
        return None
    if lost_to_others_gib(now, past):
        return None
    if lost_headroom_gib > MEMORY_SLACK_GIB:
        return found("headroom_gib", f"the pools grew to {now['pools_gib']:.2f} GiB")
    if lost_tokens * now["pools_gib"] / now["kv_tokens"] > MEMORY_SLACK_GIB:
        return found("kv_tokens", "the pools hold fewer tokens than on main")
    return None


def lost_to_others_gib(now: Metrics, past: PastValues) -> float:
    """How much less was free before the start than in main's runs, if it is enough to matter."""
    lost_gib = min(past("free_at_start_gib")[:MEMORY_RUNS], default=0) - now["free_at_start_gib"]
    return lost_gib if lost_gib > MEMORY_SLACK_GIB / 2 else 0


def slowdowns(now: Metrics, past: PastValues) -> Iterator[Regression]:
    for name, step in STEP_TIMES.items():
        if name in now and (limit := time_limit_ms(values := past(name))) and now[name] > limit:
            mean = fmean(values)
            took = f"{step} took {now[name]:.4g} ms, which is {now[name] / mean - 1:.1%} more"
            usual = f"main's {mean:.4g} ± {stdev(values):.2g} in {len(values)} runs"
            yield Regression(name, f"too slow: {name}: {took} than {usual}")


def time_limit_ms(past: Sequence[float]) -> float | None:
    if len(past) < MIN_PAST_RUNS:
        return None
    return usual_range(past)[1]
