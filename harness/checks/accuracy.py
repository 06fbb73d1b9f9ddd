from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest

from harness.checks import gsm8k_protocol as protocol
from harness.checks.fan_out import replies
from harness.checks.generation import require_true_weights
from harness.checks.pass_mark import PassMark, mark_for_floor, mark_for_reference
from harness.core.errors import InputError
from harness.core.files import near
from harness.core.per_runner import PerRunner
from harness.core.validation import check_count
from harness.runtime.provision.gsm8k_data import Problem, gsm8k_file, is_official, read_problems
from harness.serving.server import Server, live_of

FALSE_ALARM_RATE = 0.005


@dataclass(frozen=True)
class Score:
    correct: int
    total: int

    @property
    def accuracy(self) -> float:
        return self.correct / self.total

    def __str__(self) -> str:
        return f"{self.accuracy:.3f} ({self.correct} of {self.total})"


def gsm8k(
    server: Server,
    *,
    reference: PerRunner[float] | None = None,
    floor: PerRunner[float] | None = None,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    data: str | Path | None = None,
    questions: int | None = None,
    shots: int = protocol.SHOTS,
    api: Literal["chat", "completion"] = "chat",
    max_tokens: int = protocol.MAX_TOKENS,
    concurrency: int = 256,
) -> Score:
    """The score is not significantly under `reference`, and not under `floor`."""
    __tracebackhide__ = True
    if api not in ("chat", "completion"):
        raise InputError(f'api must be "chat" or "completion", not {api!r}')
    check_count("concurrency", concurrency)
    limits = _limits(server, reference, floor, false_alarm_rate)
    require_true_weights(server)
    solved, problems = _split(file := gsm8k_file(data), shots, questions)
    mark = _pass_mark(*limits, len(problems), false_alarm_rate)

    def ask(prompt: str, rid: str) -> str:
        if api == "chat":
            return server.chat(prompt, max_tokens, top_p=1, rid=rid)
        return server.complete(prompt, max_tokens, top_p=1, rid=rid, stop=protocol.COMPLETION_STOPS)

    prompts = [protocol.prompt_for(problem, solved) for problem in problems]
    live, answered, wrong = live_of(server), 0, []
    with closing(replies(live, ask, prompts, concurrency)) as arriving:
        for index, reply in arriving:
            answered += 1
            if not protocol.is_right(reply, problems[index]):
                wrong.append(_wrong_answer(shots + index + 1, problems[index], reply))
                if mark.is_hopeless(len(wrong)):
                    break
    kept = live.keep_evidence("gsm8k-wrong", {"answered": answered, "wrong": wrong})

    score = Score(answered - len(wrong), answered)
    summary = f"gsm8k {score}; passing takes {mark.correct} of {mark.total}: {mark.reason}"
    if answered == mark.total:  # a run that stopped early has a score that is too low
        live.check_results.metrics["gsm8k_accuracy"] = round(score.accuracy, 5)
    if score.correct < mark.correct:
        early = ""
        if answered < mark.total:
            early = "stopped early, since the rest could not save it; "
        pytest.fail(f"wrong output: {summary}\n{early}wrong answers: {near(kept)}", pytrace=False)
    if not is_official(file):
        summary += f"; {file} is not GSM8K's own"
    live.check_results.notes.append(summary)
    return score


def _limits(
    server: Server, reference: PerRunner[float] | None, floor: PerRunner[float] | None, rate: float
) -> tuple[float | None, float | None]:
    if reference is None and floor is None:
        raise InputError("checks.gsm8k needs reference= (the model's usual score) or floor=")
    if reference is not None:
        reference = server.for_runner(reference)
    if floor is not None:
        floor = server.for_runner(floor)
    for name, value in {"reference": reference, "floor": floor, "false_alarm_rate": rate}.items():
        if value is not None and not (isinstance(value, int | float) and 0 <= value <= 1):
            raise InputError(f"{name} must be a fraction from 0 to 1, not {value!r}")
    return reference, floor


def _split(
    file: Path, shots: int, questions: int | None
) -> tuple[Sequence[Problem], Sequence[Problem]]:
    """The first problems are shown solved, and left out of the score."""
    problems = read_problems(file)
    if questions is not None:
        check_count("questions", questions)
    if not (isinstance(shots, int) and 0 <= shots < len(problems)):
        raise InputError(f"{file} has {len(problems)} problems, so there cannot be {shots!r} shots")
    return problems[:shots], problems[shots:][:questions]


def _pass_mark(reference: float | None, floor: float | None, total: int, rate: float) -> PassMark:
    marks = []
    if floor is not None:
        marks.append(mark_for_floor(floor, total))
    if reference is not None:
        marks.append(mark_for_reference(reference, total, rate))
        if not any(mark.correct for mark in marks):
            raise InputError(f"on {total} questions, no score could fail reference={reference:g}")
    return max(marks, key=lambda mark: mark.correct)


def _wrong_answer(number: int, problem: Problem, reply: str) -> dict[str, object]:
    expected, found = map(protocol.final_number, (problem.answer, reply))
    facts = {"problem": number, "question": problem.question}
    return facts | {"expected": expected, "found": found, "reply": reply}
