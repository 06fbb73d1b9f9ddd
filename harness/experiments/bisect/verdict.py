"""Whether a commit is good or bad."""

from collections.abc import Iterable
from statistics import median
from typing import Literal

import msgspec

from harness.core.tables import format_metric


class Observation(msgspec.Struct, kw_only=True):
    """What one run showed."""

    passed: set[str] = set()
    fingerprints: dict[str, str] = {}  # by failed test
    messages: dict[str, str] = {}  # by test that did not pass
    metrics: dict[str, float] = {}
    obstacle: str | None = None  # why no test ran

    @property
    def trouble(self) -> str | None:
        """A failure, or else a skip."""
        failures = (f"fails in another way: {self.messages[test]}" for test in self.fingerprints)
        skips = (f"{test} was skipped: {why}" for test, why in self.messages.items())
        return self.obstacle or next(failures, None) or next(skips, None)


class CommitVerdict(msgspec.Struct):
    commit: str
    verdict: Literal["good", "bad", "skip"]
    reason: str


class FailureTarget(msgspec.Struct, tag=True):
    fingerprint: str
    tests: set[str]  # they fail that way at the bad end, and pass at the good one

    def judge(self, commit: str, observations: Iterable[Observation]) -> CommitVerdict:
        """Takes no more observations than it needs, since each is a run."""
        runs = 0
        for runs, seen in enumerate(observations, start=1):
            for test in (t for t, found in seen.fingerprints.items() if found == self.fingerprint):
                return CommitVerdict(commit, "bad", f"in run {runs}: {seen.messages[test]}")
            if not self.tests or not self.tests <= seen.passed:
                return CommitVerdict(commit, "skip", seen.trouble or "the test did not run")
        if runs > 1:
            return CommitVerdict(commit, "good", f"passed {runs} times")
        return CommitVerdict(commit, "good", "passed")


class MetricTarget(msgspec.Struct, tag=True):
    name: str
    good_value: float
    bad_value: float

    def judge(self, commit: str, observations: Iterable[Observation]) -> CommitVerdict:
        values = []
        for seen in observations:
            if self.name not in seen.metrics:
                return CommitVerdict(commit, "skip", why_unmeasured(self.name, seen))
            values.append(seen.metrics[self.name])
        value = median(values)
        is_bad = abs(value - self.bad_value) < abs(value - self.good_value)
        reason = f"{self.name} is {format_metric(value)}"
        return CommitVerdict(commit, "bad" if is_bad else "good", reason)


Target = FailureTarget | MetricTarget


def why_unmeasured(metric: str, seen: Observation) -> str:
    if seen.obstacle:
        return seen.obstacle
    if seen.fingerprints and seen.trouble:
        return seen.trouble
    return f"it measured no {metric}, only: {', '.join(seen.metrics) or 'nothing'}"
