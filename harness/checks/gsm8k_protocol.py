"""Prompts and grading as in SGLang's own GSM8K test, so that scores compare."""

import re
from collections.abc import Sequence

from harness.runtime.provision.gsm8k_data import Problem

SHOTS = 5
MAX_TOKENS = 2048
COMPLETION_STOPS = ("Question", "Assistant:", "<|separator|>")

_NUMBER = re.compile(r"-?\d+\.?\d*")
# SGLang reads the number as a Python literal, so 007 and other scripts' digits are no answer.
_LITERAL = re.compile(r"-?(0+|[1-9]\d*|\d+\.\d*)", re.ASCII)


def prompt_for(problem: Problem, shots: Sequence[Problem]) -> str:
    solved = "".join(f"Question: {shot.question}\nAnswer: {shot.answer}\n\n" for shot in shots)
    return f"{solved}Question: {problem.question}\nAnswer:"


def final_number(text: str) -> float | None:
    numbers = _NUMBER.findall(text.replace(",", ""))
    if numbers and _LITERAL.fullmatch(numbers[-1]):
        return float(numbers[-1])
    return None


def is_right(reply: str, problem: Problem) -> bool:
    return (number := final_number(reply)) is not None and number == final_number(problem.answer)
