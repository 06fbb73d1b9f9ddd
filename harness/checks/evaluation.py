"""Judge and record an evaluation, whoever has run it."""

import re
from collections.abc import Callable
from statistics import fmean
from typing import NoReturn

import pytest

from harness.checks.generation import require_true_weights
from harness.checks.question_scores import Score, Scores, read_scores
from harness.checks.standard import FALSE_ALARM_RATE, Standard
from harness.core.errors import InputError
from harness.core.files import near
from harness.core.per_runner import PerRunner
from harness.serving.server import Server, live_of

# It becomes part of a metric's and a file's name, and the diagnosis reads it back.
_NAME = re.compile(r"[A-Za-z0-9][\w.+-]{0,63}", re.ASCII)


def accuracy(
    server: Server,
    scores: Scores | Callable[[], Scores],
    *,
    name: str,
    reference: PerRunner[float] | None = None,
    floor: PerRunner[float] | None = None,
    false_alarm_rate: float = FALSE_ALARM_RATE,
) -> Score:
    """The mean score of the questions is not significantly under `reference`, nor under `floor`.

    `scores` holds a score from 0 to 1, or a list of them, for each question. A generator or a
    function is run only if the server has true weights.
    """
    __tracebackhide__ = True
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InputError(f'name must be one short word, such as "gpqa_diamond", not {name!r}')
    standard = standard_for(server, "accuracy", reference, floor, false_alarm_rate)
    require_true_weights(server)
    if callable(scores):
        scores = scores()
    live = live_of(server)
    questions = read_scores(scores)
    live.check_alive()  # most evaluators score a dead server's silence as wrong answers
    if len(questions) == 1:
        raise InputError("scores has one entry, as a mean has: give each question's score")
    standard.check_can_fail(len(questions))
    kept = live.keep_evidence(f"{name}-scores", {"scores": questions})

    score, means = Score.of(list(questions.values())), list(map(fmean, questions.values()))
    summary = f"{name} {score}; {standard.describe(means)}"
    record_accuracy(server, name, score)
    if not standard.is_met(means):
        fail_accuracy(summary, f"scores: {near(kept)}")
    live.check_results.notes.append(summary)
    return score


def standard_for(
    server: Server,
    check: str,
    reference: PerRunner[float] | None,
    floor: PerRunner[float] | None,
    rate: float,
) -> Standard:
    if reference is None and floor is None:
        raise InputError(f"checks.{check} needs reference= (the model's usual score) or floor=")
    if reference is not None:
        reference = _fraction("reference", server.for_runner(reference))
    if floor is not None:
        floor = _fraction("floor", server.for_runner(floor))
    if _fraction("false_alarm_rate", rate) == 1:
        raise InputError("a false_alarm_rate of 1 would fail every run")
    return Standard(reference, floor, rate)


def record_accuracy(server: Server, name: str, score: Score) -> None:
    live_of(server).check_results.metrics[f"{name}_accuracy"] = round(score.accuracy, 5)


def fail_accuracy(summary: str, evidence: str) -> NoReturn:
    __tracebackhide__ = True
    pytest.fail(f"wrong output: {summary}\n{evidence}", pytrace=False)


def _fraction(name: str, value: object) -> float:
    if not (isinstance(value, int | float) and 0 <= value <= 1):
        raise InputError(f"{name} must be a fraction from 0 to 1, not {value!r}")
    return value
