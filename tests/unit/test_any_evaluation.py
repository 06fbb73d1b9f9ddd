import json
from decimal import Decimal

import numpy
import pytest

from harness import checks
from harness.core.errors import InputError
from harness.diagnose.diagnosis import diagnose_failure
from harness.diagnose.signature import load_signatures
from harness.results.history.shifts import Shift, direction
from harness.serving.server import live_of


@pytest.fixture
def server(scripted, tmp_path):
    return scripted.as_fixture(tmp_path)


def failure(server, scores, **arguments):
    with pytest.raises(pytest.fail.Exception) as caught:
        checks.accuracy(server, scores, **{"name": "aime25"} | arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("scores", "samples"),
    [
        ([True, True, False, True], 4),
        ((1, 0.5, Decimal("0.75"), 0.75), 4),
        ([[1, 1, 1, 1, 1], [0], (1, True), 1], 9),  # a question with more samples weighs no more
        ({"a": [1, 0], "b": 0.5, 3: True, ("d", 4): [1]}, 5),
        ({"a": 1, "b": 1, "c": 1, "d": 0}.values(), 4),
        (numpy.array([True, True, False, True]), 4),
        (numpy.full((4, 16), 0.75, dtype=numpy.float32), 64),
        ([numpy.bool_(True), numpy.array(0.5), numpy.array([0, 1]), [numpy.int8(1)]], 5),
        (lambda: ((sample > 0 for sample in range(4)) for _ in range(4)), 16),
    ],
)
def test_every_shape_of_scores_is_read(server, scores, samples):
    score = checks.accuracy(server, scores, name="mine", floor=0.75)
    assert (score.correct, score.total, score.samples, score.accuracy) == (3, 4, samples, 0.75)
    assert live_of(server).check_results.metrics == {"mine_accuracy": 0.75}


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([], "scores is empty"),
        ([[1], []], r"scores\[1\] has no samples"),
        ({"q": [1, float("nan")]}, r"scores\['q'\]\[1\] is NaN"),
        ([1, None], r"scores\[1\] is None"),
        ([0, 87.5], "is 87.5, which is over 1: divide percentages"),
        ([1, -1], "from 0 to 1, not -1"),
        ([1, float("inf")], "from 0 to 1, not inf"),
        (["1", "0"], "a bool or a number from 0 to 1, not '1'"),
        (numpy.array(["1", "0"]), "a bool or a number from 0 to 1, not '1'"),
        ([{"score": 1}], "a bool or a number from 0 to 1, not {'score': 1}"),
        ([[[1]]], r"scores\[0\]\[0\] must be a bool"),
        ({1: 1, "1": 0}, "same name as an earlier question"),
        ("scores.json", "a list or a mapping of scores, not 'scores.json'"),
        ({0, 1}, "a list or a mapping of scores"),
        (lambda: None, "a list or a mapping of scores, not None"),
        (0.93, "the one number 0.93"),
        (numpy.float32(0.5), "the one number 0.5"),
        ([0.93], "one entry, as a mean has"),
        ({"score": 0.93, "score:std": 0.2}, "so it is a summary"),
    ],
)
def test_bad_scores_are_named_and_not_recorded(server, scores, message):
    with pytest.raises(InputError, match=message):
        checks.accuracy(server, scores, name="mine", floor=0.5)
    assert not live_of(server).check_results.metrics


def never_run():
    raise AssertionError("the evaluator was started")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "checks.accuracy needs reference="),
        ({"reference": 87}, "fraction from 0 to 1, not 87"),
        ({"floor": 0.5, "false_alarm_rate": None}, "false_alarm_rate must be a fraction"),
        ({"floor": {"8-gpu-h200": 0.5}}, "has no value for cpu"),
        ({"floor": 0.5, "name": "../up"}, "name must be one short word"),
        ({"floor": 0.5, "name": "two words"}, "name must be one short word"),
    ],
)
def test_bad_arguments_are_named_before_the_evaluator_starts(server, arguments, message):
    with pytest.raises(InputError, match=message):
        checks.accuracy(server, never_run, **{"name": "mine"} | arguments)


def test_too_few_questions_are_refused_however_many_samples_they_have(server):
    with pytest.raises(InputError, match="on 3 questions, no score could fail"):
        checks.accuracy(server, [[0, 1] * 50] * 3, name="mine", reference=0.5)


@pytest.mark.parametrize("scores", [never_run, (never_run() for _ in range(2))])
def test_dummy_weights_skip_the_test_before_the_evaluator_starts(scripted, tmp_path, scores):
    with pytest.raises(pytest.skip.Exception, match="needs true weights"):
        checks.accuracy(scripted.as_fixture(tmp_path, "rehearsal"), scores, name="mine", floor=1)


@pytest.mark.parametrize("copies", [1, 16])
def test_right_or_wrong_scores_have_gsm8ks_pass_mark_however_often_they_are_copied(server, copies):
    def scores(right):
        return [[question < right] * copies for question in range(1314)]

    checks.accuracy(server, scores(1253), name="mine", reference={"cpu": 0.967, "default": 1})
    assert "passing takes 1253 of 1314" in failure(server, scores(1252), reference=0.967)


def test_a_drop_that_one_sample_would_miss_is_caught_by_samples_that_differ(server):
    checks.accuracy(server, [1] * 21 + [0] * 9, name="aime25", reference=0.8)
    message = failure(server, [[1] * 7 + [0] * 3] * 30, reference=0.8)
    # The exact bound for equal scores is 1 - 0.3 * 0.005 ** (1 / 30), or 0.7486.
    assert (
        "0.700 (21 of 30, from 300 samples); these scores pass a reference of up to 0.74" in message
    )


def test_the_floor_holds_for_fractions_that_fit_the_reference(server):
    scores = [0.1, 0.7] * 15
    assert checks.accuracy(server, scores, name="mine", reference=0.45, floor=0.4).total == 30
    assert "the floor is 0.401" in failure(server, scores, reference=0.45, floor=0.401)


def test_a_failure_records_its_score_and_keeps_each_questions(server):
    assert "aime25-scores-1.json" in failure(server, {"a": [1, 0], "b": 0}, floor=0.5)
    assert live_of(server).check_results.metrics == {"aime25_accuracy": 0.25}
    kept = json.loads((server.evidence_folder / "aime25-scores-1.json").read_text())
    assert kept["scores"] == {"a": [1, 0], "b": [0]}


@pytest.mark.parametrize("name", ["aime25", "mmlu-pro", "time_qa", "latency", "v1.5+error"])
def test_any_name_is_diagnosed_and_trended_as_accuracy(server, name):
    diagnosis = diagnose_failure(failure(server, [0, 0.5], name=name, floor=1), load_signatures())
    assert (diagnosis.category, diagnosis.facts["detail"]) == ("accuracy", name)
    (metric,) = live_of(server).check_results.metrics
    assert direction(metric, Shift(0, 0.9, 0.8)) == "worse"
