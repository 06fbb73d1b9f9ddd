"""What a series of passes and failures shows."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from harness.results.history.records import Point, Status

RECENT_RUNS = 20
# Failing for longer than this is a breakage, even if it ends.
MAX_BLIP_RUNS = 3
MIN_SILENCE_S, WEEK_S = 36 * 3600, 7 * 24 * 3600
# Under 2, so that the second missed night counts however late the other jobs ran.
SILENCE_IN_GAPS = 1.75


@dataclass(frozen=True)
class Record:
    """A series' recent verdicts, and all since its last pass. The latest comes first."""

    points: list[Point]

    @classmethod
    def of(cls, verdicts: Iterable[Point]) -> "Record":
        rest = iter(verdicts)
        points = list(itertools.islice(rest, RECENT_RUNS))
        if all(point.status == Status.FAILED for point in points):
            for point in rest:
                points.append(point)
                if point.status == Status.PASSED:
                    break
        return cls(points)

    @cached_property
    def streak(self) -> list[Point]:
        """The failures since the last pass."""
        return list(itertools.takewhile(lambda point: point.status == Status.FAILED, self.points))

    def failing_with(self, fingerprint: str | None) -> list[Point]:
        """The latest failures, for as long as they have that cause."""
        same = itertools.takewhile(lambda point: point.fingerprint == fingerprint, self.streak)
        return list(same) if fingerprint else []

    def pass_before(self, point: Point) -> Point | None:
        passes = (each for each in self.points if each.status == Status.PASSED)
        return next((each for each in passes if each.at < point.at), None)

    @property
    def last_pass(self) -> Point | None:
        return next(iter(self.points[len(self.streak) :]), None)

    @cached_property
    def blips(self) -> list[tuple[Point, bool]]:
        """Where each short spell of failure began, and whether the same commit also passed."""
        found, spell = list[tuple[Point, bool]](), list[Point]()
        for point in reversed(self.points[:RECENT_RUNS]):
            if point.flaky:  # a pass after a retry, or both verdicts in one run
                found.append((point, point.status == Status.FAILED))
            elif point.status == Status.FAILED:
                spell.append(point)
            if point.status == Status.PASSED and spell:
                if len(spell) <= MAX_BLIP_RUNS:
                    found.append((spell[0], spell[-1].commit == point.commit))
                spell = []
        return sorted(found)

    @property
    def is_flaky(self) -> bool:
        """One short spell may be a bug and its fix. Two, or one with no new commit, is flaky."""
        is_unsteady = len(self.blips) > 1 or any(same_commit for _, same_commit in self.blips)
        return is_unsteady and len(self.streak) <= MAX_BLIP_RUNS

    def has_stopped(self, now: int) -> bool:
        if not self.points or (silence := now - self.points[0].at) < MIN_SILENCE_S:
            return False
        pairs = itertools.pairwise(self.points[:RECENT_RUNS])
        gaps = sorted(later.at - earlier.at for later, earlier in pairs) or [WEEK_S]
        # A long gap that recurs is a weekend. A single one is an outage, and is ignored.
        usual_gap = gaps[-2] if len(gaps) > 3 else gaps[-1]
        return silence > SILENCE_IN_GAPS * usual_gap
