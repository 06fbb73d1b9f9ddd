"""An evaluator's scores, in whichever shape it gives them, as the samples of each question."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, SupportsFloat, TypeAlias

from harness.core.errors import InputError

Samples: TypeAlias = SupportsFloat | Iterable[SupportsFloat]
Scores: TypeAlias = Iterable[Samples] | Mapping[Any, Samples]

# The keys of the summary that an evaluator returns, which would pass for a few questions.
_SUMMARY_KEYS = ("score", "mean_score", "accuracy", "acc", "acc,none", "exact_match")
_MAX_SHOWN = 60


@dataclass(frozen=True)
class Score:
    correct: float  # each question adds the mean of its samples
    total: int
    samples: int

    @classmethod
    def of(cls, questions: Sequence[Sequence[float]]) -> "Score":
        correct = math.fsum(map(fmean, questions))
        if correct.is_integer():
            correct = int(correct)
        return cls(correct, len(questions), sum(map(len, questions)))

    @property
    def accuracy(self) -> float:
        return self.correct / self.total

    def __str__(self) -> str:
        count = f"{round(self.correct, 2)} of {self.total}"
        if self.samples > self.total:
            count += f", from {self.samples} samples"
        return f"{self.accuracy:.3f} ({count})"


def read_scores(scores: object) -> dict[str, list[float]]:
    """The samples of each question, by its key or its position."""
    questions = {}
    for key, entry in _entries(scores):
        where = f"scores[{_shown(key)}]"
        if str(key) in questions:
            raise InputError(f"{where} has the same name as an earlier question")
        questions[str(key)] = _samples(where, _plain(entry))
    if not questions:
        raise InputError("scores is empty: the evaluator scored no question")
    return questions


def _entries(scores: Any) -> Iterable[tuple[object, object]]:
    scores = _plain(scores)
    if isinstance(scores, Mapping):
        for key in _SUMMARY_KEYS:
            if key in scores:
                raise InputError(
                    f"scores has the key {key!r}, so it is a summary: give each question's score"
                )
        return scores.items()
    if isinstance(scores, int | float):
        raise InputError(f"scores is the one number {scores!r}: give each question's score")
    if not _is_series(scores):
        raise InputError(f"scores must be a list or a mapping of scores, not {_shown(scores)}")
    return enumerate(scores)


def _samples(where: str, entry: Any) -> list[float]:
    if not _is_series(entry):
        return [_score(where, entry)]
    samples = [_score(f"{where}[{n}]", _plain(sample)) for n, sample in enumerate(entry)]
    if not samples:
        raise InputError(f"{where} has no samples")
    return samples


def _score(where: str, value: object) -> float:
    if value is None:
        raise InputError(f"{where} is None: score a missing answer as 0, or leave it out")
    if not isinstance(value, SupportsFloat):
        raise InputError(f"{where} must be a bool or a number from 0 to 1, not {_shown(value)}")
    number = float(value)
    if math.isnan(number):
        raise InputError(f"{where} is NaN: score a missing answer as 0, or leave it out")
    if math.isclose(number, 1):  # as a sum of shares may be
        return 1.0
    if 1 < number <= 100:
        raise InputError(f"{where} is {value}, which is over 1: divide percentages by 100")
    if not 0 <= number <= 1:
        raise InputError(f"{where} must be from 0 to 1, not {value}")
    return number


def _plain(value: Any) -> Any:
    """Arrays and scalars of NumPy, PyTorch and pandas, as Python's own lists and numbers."""
    if hasattr(value, "to_numpy"):  # a data frame would give the names of its columns
        value = value.to_numpy()
    if hasattr(value, "tolist"):
        return value.tolist()
    return value


def _is_series(value: object) -> bool:
    """A set is none, since it has dropped the scores that were equal."""
    is_other = isinstance(value, str | bytes | Mapping | set | frozenset)
    return isinstance(value, Iterable) and not is_other


def _shown(value: object) -> str:
    return " ".join(repr(value).split())[:_MAX_SHOWN]
