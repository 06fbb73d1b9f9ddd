"""Ask a server GSM8K's questions, and judge its answers."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal

from harness.checks import gsm8k_protocol as protocol
from harness.checks.evaluation import fail_accuracy, record_accuracy, standard_for
from harness.checks.fan_out import replies
from harness.checks.generation import require_true_weights
from harness.checks.question_scores import Score
from harness.checks.standard import FALSE_ALARM_RATE
from harness.checks.tally import Tally
from harness.core.errors import InputError
from harness.core.files import near
from harness.core.per_runner import PerRunner
from harness.core.validation import check_count
from harness.runtime.provision.gsm8k_data import Problem, gsm8k_file, is_official, read_problems
from harness.serving.server import Server, live_of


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
    temperature: float = 0,
    top_p: float = 1,
    repeats: int = 1,
    thinking: bool | None = None,
    chat_template_kwargs: Mapping[str, object] | None = None,
    extra_body: Mapping[str, object] | None = None,
) -> Score:
    """The score is not significantly under `reference`, and not under `floor`."""
    __tracebackhide__ = True
    fields = protocol.api_fields(api, thinking, chat_template_kwargs)
    fields |= protocol.sampling_fields(temperature, top_p)
    fields |= protocol.extra_fields(extra_body)
    check_count("concurrency", concurrency)
    check_count("repeats", repeats)
    standard = standard_for(server, "gsm8k", reference, floor, false_alarm_rate)
    require_true_weights(server)
    solved, problems = _split(file := gsm8k_file(data), shots, questions)
    standard.check_can_fail(len(problems))

    def ask(prompt: str, rid: str) -> str:
        if api == "chat":
            return server.chat(prompt, max_tokens, rid=rid, **fields)
        return server.complete(prompt, max_tokens, rid=rid, **fields)

    prompts = []
    for problem in problems:  # a question's samples go together, and share the prefix cache
        prompts += [protocol.prompt_for(problem, solved)] * repeats
    live, tally, wrong = live_of(server), Tally(len(problems), repeats), []
    with closing(replies(live, ask, prompts, concurrency)) as arriving:
        for request, reply in arriving:
            index = request // repeats
            is_right = protocol.is_right(reply, problems[index])
            tally.add(index, is_right)
            if not is_right:
                wrong.append(_wrong_answer(shots + index + 1, problems[index], reply))
                if standard.is_hopeless(tally.best_case, repeats):
                    break
    score = tally.score()
    kept = live.keep_evidence("gsm8k-wrong", {"answered": score.samples, "wrong": wrong})

    summary = f"gsm8k {score}; {standard.describe(tally.best_case)}"
    evidence = f"wrong answers: {near(kept)}"
    if score.samples < len(prompts):  # its score is too low to be recorded
        fail_accuracy(summary, f"stopped early, since the rest could not save it; {evidence}")
    record_accuracy(server, "gsm8k", score)
    if not standard.is_met(tally.best_case):
        fail_accuracy(summary, evidence)
    if not is_official(file):
        summary += f"; {file} is not GSM8K's own"
    live.check_results.notes.append(summary)
    return score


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


def _wrong_answer(number: int, problem: Problem, reply: str) -> dict[str, object]:
    expected, found = map(protocol.final_number, (problem.answer, reply))
    facts = {"problem": number, "question": problem.question}
    return facts | {"expected": expected, "found": found, "reply": reply}
