"""Prompts, requests and grading as in SGLang's own GSM8K test, so that scores compare."""

import json
import math
import re
from collections.abc import Mapping, Sequence

from harness.core.errors import InputError
from harness.runtime.provision.gsm8k_data import Problem

SHOTS = 5
MAX_TOKENS = 2048
COMPLETION_STOPS = ("Question", "Assistant:", "<|separator|>")

# DeepSeek's and Kimi's templates read the first, and Qwen's and GLM's the second.
_THINKING_SWITCHES = ("thinking", "enable_thinking")
_FIELDS_WITH_ARGUMENTS = ("max_tokens", "temperature", "top_p", "chat_template_kwargs")
_OWN_FIELDS = ("messages", "prompt", "rid", "stream", "n")
_NUMBER = re.compile(r"-?\d+\.?\d*")
# SGLang reads the number as a Python literal, so 007 and other scripts' digits are no answer.
_LITERAL = re.compile(r"-?(0+|[1-9]\d*|\d+\.\d*)", re.ASCII)


def prompt_for(problem: Problem, shots: Sequence[Problem]) -> str:
    solved = "".join(f"Question: {shot.question}\nAnswer: {shot.answer}\n\n" for shot in shots)
    return f"{solved}Question: {problem.question}\nAnswer:"


def sampling_fields(temperature: float, top_p: float) -> dict[str, object]:
    if not (isinstance(temperature, int | float) and 0 <= temperature < math.inf):
        raise InputError(f"temperature must be a number of 0 or more, not {temperature!r}")
    if not (isinstance(top_p, int | float) and 0 < top_p <= 1):
        raise InputError(f"top_p must be over 0 and at most 1, not {top_p!r}")
    return {"temperature": temperature, "top_p": top_p}


def api_fields(
    api: str, thinking: bool | None, chat_template_kwargs: Mapping[str, object] | None
) -> dict[str, object]:
    if api not in ("chat", "completion"):
        raise InputError(f'api must be "chat" or "completion", not {api!r}')
    if not isinstance(thinking, bool | None):
        raise InputError(f"thinking must be True or False, not {thinking!r}")
    template = _json_object("chat_template_kwargs", chat_template_kwargs)
    if thinking is not None:
        template = dict.fromkeys(_THINKING_SWITCHES, thinking) | template
    if api == "completion":
        if template:
            raise InputError('thinking and chat_template_kwargs need api="chat"')
        return {"stop": COMPLETION_STOPS}
    if template:
        return {"chat_template_kwargs": template}
    return {}


def extra_fields(extra_body: Mapping[str, object] | None) -> dict[str, object]:
    fields = _json_object("extra_body", extra_body)
    for name in fields:
        if name in _FIELDS_WITH_ARGUMENTS:
            raise InputError(f"extra_body cannot set {name}: pass {name}= to the check")
        if name in _OWN_FIELDS:
            raise InputError(f"extra_body cannot set {name}, which the check decides")
    return fields


def _json_object(name: str, value: Mapping[str, object] | None) -> dict[str, object]:
    if value is None:
        return {}
    if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise InputError(f"{name} must be a mapping of names to values, not {value!r}")
    try:
        json.dumps(dict(value), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be sent as JSON: {error}") from None
    return dict(value)


def final_number(text: str) -> float | None:
    numbers = _NUMBER.findall(text.replace(",", ""))
    if numbers and _LITERAL.fullmatch(numbers[-1]):
        return float(numbers[-1])
    return None


def is_right(reply: str, problem: Problem) -> bool:
    return (number := final_number(reply)) is not None and number == final_number(problem.answer)
