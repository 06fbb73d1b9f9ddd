"""What to look for, from the runs at the good and the bad commit."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

from harness.core.errors import InputError
from harness.core.stats import MIN_SLACK
from harness.core.tables import format_metric
from harness.experiments.bisect.verdict import (
    FailureTarget,
    MetricTarget,
    Observation,
    why_unmeasured,
)
from harness.results.history.shifts import MIN_CHANGE
from harness.serving.solo.regressions import STEP_TIMES, memory_regression

Runs = Sequence[Observation]


def failure_at(bad: Runs, fingerprint: str | None) -> FailureTarget:
    """The one with that fingerprint, or else the commonest."""
    counts = Counter(found for run in bad for found in run.fingerprints.values())
    fingerprint = fingerprint or max(counts, key=counts.__getitem__, default=None)
    if not fingerprint or fingerprint not in counts:
        passed = f"it passed {len(bad)} of {len(bad)} runs; --repeat finds a flaky failure"
        trouble = next(filter(None, (run.trouble for run in bad)), passed)
        raise InputError(f"--bad does not show the failure: {trouble}")
    failed = {test for run in bad for test, f in run.fingerprints.items() if f == fingerprint}
    return FailureTarget(fingerprint, failed)


def warn_if_flaky(target: FailureTarget, bad: Runs) -> list[str]:
    hits = sum(target.fingerprint in run.fingerprints.values() for run in bad)
    miss = (1 - hits / len(bad)) ** len(bad)
    if not miss:
        return []
    warning = (
        f"the failure showed in {hits} of {len(bad)} runs, so at that rate each bad commit "
        f"passes for good with a chance of {miss:.1%}; --repeat lowers it"
    )
    return [warning]


def values_at(end: str, runs: Runs, metric: str) -> list[float]:
    for run in (run for run in runs if metric not in run.metrics):
        raise InputError(f"at {end}, {why_unmeasured(metric, run)}")
    return [run.metrics[metric] for run in runs]


def shift_between(metric: str, good: Sequence[float], bad: Sequence[float]) -> MetricTarget:
    before, after = median(good), median(bad)
    noise = max(max(values) - min(values) for values in (good, bad))
    if abs(after - before) <= max(noise, MIN_CHANGE * abs(before)):
        raise InputError(
            f"{metric} does not shift here: {format_metric(before)} at --good and "
            f"{format_metric(after)} at --bad, with runs up to {noise:.2g} apart"
        )
    return MetricTarget(metric, before, after)


def solo_regression(good: Runs, bad: Runs) -> str:
    """The metric of solo mode that is worse at the bad end. Memory comes first, being exact."""
    # On a stand-in card, every name ends in a dot and the card's.
    full_names = {name.partition(".")[0]: name for name in bad[0].metrics}
    if not full_names.keys() >= STEP_TIMES.keys():
        raise InputError("--bad passes, and measures no step; name the launch, as FILE[VARIANT]")
    now = {name: median(values_at("--bad", bad, full)) for name, full in full_names.items()}

    def past(name: str) -> list[float]:
        return values_at("--good", good, full_names[name])

    if regression := memory_regression(now, past):
        return full_names[regression.metric]
    ratios = {name: now[name] / median(past(name)) for name in STEP_TIMES}
    if ratios[slowest := max(ratios, key=ratios.__getitem__)] > 1 + MIN_SLACK:
        return full_names[slowest]
    raise InputError("--bad passes, and takes no more memory or time than --good")


def is_step_time(metric: str) -> bool:
    return metric.partition(".")[0] in STEP_TIMES
