"""Whether the scores of a set of questions are good enough.

A question's score is the mean of its samples. Only questions count as independent, so it does not
matter how alike the samples of one question are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from harness.checks.pass_mark import PassMark, mark_for_floor, mark_for_reference
from harness.core.errors import InputError
from harness.core.stats import chance_of_scores, solve

FALSE_ALARM_RATE = 0.005
# The chance of fractional scores is approximate, so a run goes on unless it is clearly too small.
_HOPELESS_SHARE = 0.5


@dataclass(frozen=True)
class Standard:
    reference: float | None
    floor: float | None = None
    false_alarm_rate: float = FALSE_ALARM_RATE

    def check_can_fail(self, questions: int) -> None:
        if self.reference is not None and not self._pass_mark(questions).correct:
            raise InputError(
                f"on {questions} questions, no score could fail reference={self.reference:g}"
            )

    def is_met(self, scores: Sequence[float]) -> bool:
        if _are_right_or_wrong(scores):
            return sum(scores) >= self._pass_mark(len(scores)).correct
        return self._reaches_floor(scores) and self._fits_reference(scores, self.false_alarm_rate)

    def is_hopeless(self, best_case: Sequence[float], repeats: int) -> bool:
        """Only when no lower scores could pass, so stopping never changes a verdict."""
        if repeats == 1:
            return not self.is_met(best_case)
        rate = self.false_alarm_rate * _HOPELESS_SHARE
        return not (self._reaches_floor(best_case) and self._fits_reference(best_case, rate))

    def describe(self, scores: Sequence[float]) -> str:
        if _are_right_or_wrong(scores):
            mark = self._pass_mark(len(scores))
            return f"passing takes {mark.correct} of {mark.total}: {mark.reason}"
        rate, parts = self.false_alarm_rate, []
        if self.floor is not None:
            parts.append(f"the floor is {self.floor:g}")
        if self.reference is not None:
            highest = solve(lambda mean: chance_of_scores(scores, mean) > rate)
            parts.append(
                f"these scores pass a reference of up to {math.floor(highest * 1e4) / 1e4:g}: "
                f"against {self.reference:g}, false alarms are at most {rate * 100:g}%"
            )
        return "; ".join(parts)

    def _pass_mark(self, total: int) -> PassMark:
        marks = []
        if self.floor is not None:
            marks.append(mark_for_floor(self.floor, total))
        if self.reference is not None:
            marks.append(mark_for_reference(self.reference, total, self.false_alarm_rate))
        return max(marks, key=lambda mark: mark.correct)

    def _reaches_floor(self, scores: Sequence[float]) -> bool:
        if self.floor is None:
            return True
        return round(math.fsum(scores) - self.floor * len(scores), 9) >= 0

    def _fits_reference(self, scores: Sequence[float], rate: float) -> bool:
        return self.reference is None or chance_of_scores(scores, self.reference) > rate


def _are_right_or_wrong(scores: Sequence[float]) -> bool:
    return set(scores) <= {0, 1}
