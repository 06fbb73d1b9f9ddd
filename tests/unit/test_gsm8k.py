import gzip
import hashlib
import json
import os
import threading
from pathlib import Path

import pytest

from harness import checks
from harness.checks import gsm8k_protocol as protocol
from harness.checks.pass_mark import mark_for_floor, mark_for_reference
from harness.core.errors import InfrastructureError, InputError, ServerError
from harness.core.stats import binomial_at_most
from harness.runtime.provision import gsm8k_data
from harness.serving.server import live_of
from support import REPO, wait_until

GSM8K = Path(os.environ.get("GSM8K_FOLDER") or REPO.parent / "shared/data/gsm8k")


@pytest.fixture
def data(tmp_path):
    """Problem n has the answer n."""
    rows = ({"question": f"What is {n}?", "answer": f"It is so.\n#### {n}"} for n in range(205))
    (path := tmp_path / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def question_in(prompt):
    return prompt.rpartition("Question: ")[2].removesuffix("\nAnswer:")


def wrong_below(limit):
    return lambda prompt: "no" if (n := int(question_in(prompt)[8:-1])) < limit else f"So {n}."


@pytest.mark.skipif(not GSM8K.is_dir(), reason="needs GSM8K's graded solutions in GSM8K_FOLDER")
@pytest.mark.parametrize(
    ("model", "correct"),
    [
        ("6b_finetuning", 285),
        ("6b_verification", 512),
        ("175b_finetuning", 457),
        ("175b_verification", 739),
    ],
)
def test_openais_graded_solutions_get_their_known_scores(scripted, tmp_path, model, correct):
    with gzip.open(GSM8K / "example_model_solutions.jsonl.gz") as lines:
        solutions = {row["question"]: row[model]["solution"] for row in map(json.loads, lines)}
    server = scripted.as_fixture(tmp_path)  # benchmarks/gsm8k.py serves them over HTTP
    server.chat = lambda prompt, *args, **options: solutions[question_in(prompt)]
    score = checks.gsm8k(server, floor=0.2, data=GSM8K, concurrency=4)
    assert (score.correct, score.total) == (correct, 1314)


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1,234.", 1234),
        ("2 then -3.50", -3.5),
        ("10-3", -3),
        ("007", None),
        ("00", 0),
        ("٣", None),
        ("", None),
    ],
)
def test_the_answer_is_the_last_number_as_sglang_reads_it(text, number):
    assert protocol.final_number(text) == number


def test_requests_follow_sglangs_protocol(scripted, tmp_path, data):
    server = scripted.as_fixture(tmp_path)
    scripted.answer = wrong_below(0)
    for api in ("chat", "completion"):
        assert checks.gsm8k(server, floor=1, data=data, questions=1, api=api).accuracy == 1
    (chat,), (completion,) = map(scripted.bodies, ("/v1/chat/completions", "/v1/completions"))
    shots = "".join(f"Question: What is {n}?\nAnswer: It is so.\n#### {n}\n\n" for n in range(5))
    assert chat["messages"] == [
        {"role": "user", "content": f"{shots}Question: What is 5?\nAnswer:"}
    ]
    assert (chat["temperature"], chat["top_p"], chat["max_tokens"]) == (0, 1, 2048)
    assert completion["stop"] == ["Question", "Assistant:", "<|separator|>"]
    assert set(chat) == {"model", "messages", "max_tokens", "temperature", "top_p", "rid"}


@pytest.mark.parametrize(
    ("arguments", "template"),
    [
        ({"thinking": True}, {"thinking": True, "enable_thinking": True}),
        ({"thinking": False}, {"thinking": False, "enable_thinking": False}),
        ({"chat_template_kwargs": {"effort": "low"}}, {"effort": "low"}),
        (
            {"thinking": True, "chat_template_kwargs": {"thinking": "max"}},
            {"thinking": "max", "enable_thinking": True},
        ),
    ],
)
def test_thinking_and_sampling_reach_the_server(scripted, tmp_path, data, arguments, template):
    sampling = {"temperature": 0.6, "top_p": 0.95, "extra_body": {"top_k": 20}}
    server = scripted.as_fixture(tmp_path)
    checks.gsm8k(server, floor=0, data=data, questions=1, **sampling, **arguments)
    (chat,) = scripted.bodies("/v1/chat/completions")
    assert (chat["temperature"], chat["top_p"], chat["top_k"]) == (0.6, 0.95, 20)
    assert chat["chat_template_kwargs"] == template


def test_repeats_count_as_samples_of_their_question(scripted, tmp_path, data):
    server, asked = scripted.as_fixture(tmp_path), []

    def wrong_the_first_time(prompt, *args, **options):
        asked.append(prompt)
        return "no" if asked.count(prompt) == 1 else wrong_below(0)(prompt)

    server.chat = wrong_the_first_time
    arguments = {"data": data, "questions": 30, "repeats": 4, "concurrency": 1}
    score = checks.gsm8k(server, reference=0.75, **arguments)
    assert (score.correct, score.total, score.samples) == (22.5, 30, 120)
    assert live_of(server).check_results.take().metrics == {"gsm8k_accuracy": 0.75}

    asked.clear()
    with pytest.raises(pytest.fail.Exception, match=r"(?s)samples\).*stopped early"):
        checks.gsm8k(server, reference=0.95, **arguments)
    assert not live_of(server).check_results.metrics


def test_a_pass_records_its_score_and_its_wrong_answers_without_secrets(scripted, tmp_path, data):
    server = scripted.as_fixture(tmp_path, args=['--api-key=se"cret'])
    scripted.answer = lambda prompt: wrong_below(7)(prompt).replace("no", 'se"cret')
    checks.gsm8k(server, reference={"cpu": 0.97}, data=data, questions=50)

    assert live_of(server).check_results.metrics == {"gsm8k_accuracy": 0.96}
    assert "points is caught 95% of the time" in live_of(server).check_results.notes[0]
    wrong = json.loads((server.evidence_folder / "gsm8k-wrong-1.json").read_text())["wrong"]
    assert sorted((w["expected"], w["reply"]) for w in wrong) == [(5, "<hidden>"), (6, "<hidden>")]


def test_a_hopeless_run_stops_and_aborts_what_is_open(scripted, tmp_path, data):
    has_slow_one = threading.Event()

    def answer(prompt):
        if question_in(prompt) == "What is 5?":
            has_slow_one.set()
            wait_until(lambda: slow_id() in [b["rid"] for b in scripted.bodies("/abort_request")])
        has_slow_one.wait(30)
        return "no"

    def slow_id():
        bodies = scripted.bodies("/v1/chat/completions")
        return next(
            b["rid"] for b in bodies if question_in(b["messages"][0]["content"]) == "What is 5?"
        )

    server, scripted.answer = scripted.as_fixture(tmp_path), answer
    with pytest.raises(pytest.fail.Exception, match=r"(?s)\(0 of 11\).*stopped early"):
        checks.gsm8k(server, floor=0.95, data=data, concurrency=2)
    assert {"rid": slow_id()} in scripted.bodies("/abort_request")
    assert not live_of(server).check_results.metrics


@pytest.mark.parametrize(
    "reply",
    [(500, "oops"), (200, {"error": "x"}), (200, {"choices": [{"finish_reason": "abort"}]})],
)
def test_a_failed_request_is_an_error_even_where_a_wrong_answer_would_pass(
    scripted, tmp_path, data, reply
):
    scripted.answer = lambda prompt: reply if question_in(prompt) == "What is 9?" else "1"
    with pytest.raises(ServerError):
        checks.gsm8k(scripted.as_fixture(tmp_path), floor=0, data=data, concurrency=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs reference="),
        ({"reference": 96.7}, "fraction from 0 to 1, not 96.7"),
        ({"reference": 0.5, "floor": 0, "questions": 3}, "no score could fail"),
        ({"floor": 0.5, "shots": 205}, "has 205 problems"),
        ({"floor": 0.5, "api": "generate"}, "api must be"),
        ({"floor": 0.5, "repeats": 0}, "repeats must be"),
        ({"floor": 0.5, "temperature": -1}, "temperature must be"),
        ({"floor": 0.5, "top_p": 95}, "top_p must be"),
        ({"floor": 0.5, "thinking": "qwen-3"}, "thinking must be True or False"),
        ({"floor": 0.5, "thinking": True, "api": "completion"}, 'need api="chat"'),
        ({"floor": 0.5, "chat_template_kwargs": "{}"}, "must be a mapping"),
        ({"floor": 0.5, "extra_body": {"temperature": 1}}, "pass temperature="),
        ({"floor": 0.5, "extra_body": {"n": 4}}, "cannot set n"),
        ({"floor": 0.5, "extra_body": {"stop": {"a"}}}, "cannot be sent as JSON"),
        ({"floor": 0.5, "data": REPO / "README.md"}, "README.md:1: not a question"),
    ],
)
def test_bad_arguments_are_named(scripted, tmp_path, data, arguments, message):
    with pytest.raises(InputError, match=message):
        checks.gsm8k(scripted.as_fixture(tmp_path), **{"data": data} | arguments)


@pytest.mark.parametrize(
    "row", [{"question": None, "answer": "1"}, {"question": "?", "answer": "no"}]
)
def test_a_problem_that_cannot_be_graded_is_refused(data, row):
    data.write_text(json.dumps(row))
    with pytest.raises(InputError, match="jsonl:1: not a question"):
        gsm8k_data.read_problems(data)


def test_the_pass_mark_is_the_highest_that_keeps_to_its_false_alarm_rate():
    mark = mark_for_reference(0.967, 1314, 0.005).correct
    assert binomial_at_most(mark - 1, 1314, 0.967) <= 0.005 < binomial_at_most(mark, 1314, 0.967)
    assert binomial_at_most(mark - 1, 1314, 0.937) > 0.95
    assert mark_for_floor(0.07, 100).correct == 7  # 0.07 * 100 is over 7 in floating point


def test_the_data_is_downloaded_once_and_only_if_its_checksum_is_right(
    scripted, tmp_path, monkeypatch
):
    monkeypatch.setenv("MOE_HARNESS_CACHE", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv(gsm8k_data.PATH_VARIABLE, raising=False)
    monkeypatch.setattr(gsm8k_data, "URL", f"{scripted.url}/test.jsonl")
    monkeypatch.setattr(gsm8k_data, "SHA256", hashlib.sha256(b"whole").hexdigest())
    scripted.files["/test.jsonl"] = b"who"
    with pytest.raises(InfrastructureError, match="wrong checksum"):
        gsm8k_data.gsm8k_file()
    scripted.files["/test.jsonl"] = b"whole"
    assert gsm8k_data.gsm8k_file() == gsm8k_data.gsm8k_file()
    assert len(scripted.requests) == 2
    gsm8k_data.gsm8k_file().write_text("damaged")
    with pytest.raises(InfrastructureError, match="has changed"):
        gsm8k_data.gsm8k_file()
