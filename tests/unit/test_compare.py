"""The decisions of `compare`, with numbers in place of servers."""

import itertools
import math
import random

import pytest

from harness.core.disaggregated import Disaggregated
from harness.core.errors import InfrastructureError, InputError
from harness.core.model import Model
from harness.core.records import Attempt, Diagnosis, Result
from harness.core.registration import Launch, Registration
from harness.core.runner import Runner
from harness.core.variant import Variant
from harness.experiments.compare.comparison import Comparison, Policy
from harness.experiments.compare.describe import describe_comparison
from harness.experiments.compare.measurement import Measurement
from harness.experiments.compare.metric_names import metrics_to_judge
from harness.experiments.compare.ratio import estimate_ratio
from harness.experiments.compare.sequential_test import SIDES, SequentialTest
from harness.experiments.compare.sides import Settings, make_side
from harness.runtime.options import RunOptions
from harness.serving.retries import Retries

TRIALS = 400


def play(start, metrics=("step_ms",), tolerance=0.03):
    test = SequentialTest(metrics, 6, tolerance)
    while not test.is_over:
        test.add_round([start(side) for side in test.next_order])
    return test


def noisy(sigma, metrics, slowdown=1.0):
    """Only the first metric is slowed."""
    randomness = random.Random(0)

    def start(side):
        values = {name: randomness.lognormvariate(0, sigma) for name in metrics}
        values[metrics[0]] *= slowdown if side == "after" else 1
        return values

    return start


@pytest.mark.parametrize("count", [1, 6])
def test_false_alarms_stay_under_5_percent_over_all_rounds_and_metrics(count):
    metrics = [f"time_{number}" for number in range(count)]
    start = noisy(0.3, metrics)  # so much that the tolerance prevents none
    tests = [play(start, metrics) for _ in range(TRIALS)]
    alarms = sum(any(f.verdict in ("slower", "faster") for f in t.findings()) for t in tests)
    assert 0 < alarms <= 0.05 * TRIALS


def test_it_finds_90_percent_of_5_percent_slowdowns_in_noise_of_2_percent():
    metrics = ["decode_step_ms", "prefill_step_ms"]
    start = noisy(0.02, metrics, slowdown=1.05)
    assert sum(play(start, metrics).verdict == "slower" for _ in range(TRIALS)) >= 0.9 * TRIALS


def test_the_interval_is_students_with_a_round_as_a_block():
    # The logarithms differ by 0.1, and each lies 0.01 from its side's mean: 2 degrees of freedom.
    before, after = ([math.exp(x) for x in logs] for logs in ([0.99, 1.01], [1.09, 1.11]))
    ratio = estimate_ratio([(before, after)], error_rate=0.05)
    margin = 4.3027 * math.sqrt(0.0002)
    assert math.log(ratio.value) == pytest.approx(0.1)
    assert [math.log(ratio.low), math.log(ratio.high)] == pytest.approx(
        [0.1 - margin, 0.1 + margin], abs=1e-5
    )


@pytest.mark.parametrize(
    ("metric", "after", "verdict"),
    [
        ("step_ms", 110.01, "slower"),
        ("step_ms", 90.01, "faster"),
        ("step_ms", 102.01, "same"),
        ("output_tps.bs1", 90.01, "slower"),
        ("tokens_per_s", 110.01, "faster"),
    ],
)
def test_a_clear_answer_takes_one_round(metric, after, verdict):
    test = play(lambda side: {metric: after if side == "after" else 100.01}, [metric])
    assert (test.verdict, len(test.rounds)) == (verdict, 1)


def test_a_steady_drift_cancels():
    clock = itertools.count()
    (finding,) = play(lambda side: {"step_ms": 1.1 ** next(clock)}).findings()
    assert (finding.ratio.value, finding.verdict) == (pytest.approx(1), "unclear")


def test_whole_numbers_that_agree_by_chance_are_no_proof():
    test = SequentialTest(["time_s"], 6, 0.03)
    test.add_round([{"time_s": 4.0}, {"time_s": 5.0}, {"time_s": 5.0}, {"time_s": 4.0}])
    assert test.verdict == "unclear"


def test_only_speeds_are_judged_and_start_up_only_on_request():
    speeds = ["decode_step_ms", "output_tps.bs1", "output_tps.bs8", "tokens_per_s"]
    measured = [*speeds, "startup_s", "gsm8k_accuracy", "time_qa_accuracy", "parity_error"]
    assert metrics_to_judge(measured, []) == speeds
    assert metrics_to_judge(measured, ["output_tps", "startup_s"]) == [*speeds[1:3], "startup_s"]
    with pytest.raises(InputError, match="did you mean decode_step_ms"):
        metrics_to_judge(measured, ["decode_step"])


def test_two_tests_keep_their_own_metric_of_one_name(tmp_path):
    measurement = Measurement(evidence=tmp_path)
    results = [Result(id=f"a.py::t{n}", outcome="passed", metrics={"x_ms": n}) for n in (1, 2)]
    measurement.add_results(results)
    assert measurement.metrics == {"x_ms.t1": 1, "x_ms.t2": 2}


@pytest.fixture
def options(tmp_path):
    return RunOptions(tmp_path, tmp_path, Runner(name="box", gpus=0), [], None, signatures=[])


def test_a_sides_variable_beats_the_tests_own_in_every_role(options):
    own = Variant(env={"box": {"SPEC": "test", "KEPT": "1"}})
    whole = Disaggregated(prefill=[own, Variant()], decode=own)
    launch = Launch("a.py", Registration(Model("a/b"), [whole], ["box"], "s"), whole)
    side = make_side("after", Settings(env={"SPEC": "after"}), options, print)
    servers = [*side.resolve(launch).servers, side.resolve(launch.servers[2])]
    assert [server.env["SPEC"] for server in servers] == ["after"] * 4
    assert (servers[3].launch.id, servers[3].env["KEPT"]) == (launch.servers[2].id, "1")


@pytest.fixture
def compare(options, tmp_path, monkeypatch):
    """`start` gets a side's name and how often it has started, and gives a measurement's fields."""
    monkeypatch.chdir(tmp_path)

    def run(start):
        started = []

        def measure(side, say):
            started.append(side.name)
            fields = {"metrics": {"step_ms": 10.01}} | start(side.name, started.count(side.name))
            return Measurement(evidence=tmp_path / "attempt", **fields)

        sides = [make_side(name, Settings(), options, print) for name in SIDES]
        policy = Policy(metrics=[], max_rounds=3, tolerance=0.03, retries=Retries(2, wait_s=0))
        comparison = Comparison("a.py[TP1]", sides, measure, policy, tmp_path / "compare")
        comparison.run(print)
        return comparison

    return run


def failure(category, retryable=False):
    return {"error": "it broke", "diagnosis": Diagnosis(category=category, retryable=retryable)}


def test_a_cold_first_start_and_a_slow_start_up_do_not_count(compare):
    def start(side, count):
        is_cold = (side, count) == ("after", 1)
        startup_s = 900.01 if side == "after" else 60.01
        return {"metrics": {"step_ms": 99.01 if is_cold else 10.01, "startup_s": startup_s}}

    comparison = compare(start)
    assert (comparison.verdict, len(comparison.starts)) == ("same", 6)


def test_noise_ends_as_unclear_at_the_limit_and_fits_100_columns(compare):
    name = "output_throughput." + "a_long_label." * 8
    comparison = compare(lambda side, count: {"metrics": {name: 1e5 * (1 + count % 2 * 9)}})
    text = describe_comparison(comparison)
    assert (comparison.verdict, len(comparison.starts)) == ("unclear", 14)
    assert "raise --max-rounds" in text
    assert max(map(len, text.splitlines())) <= 100


def test_a_metric_that_after_does_not_measure_is_never_the_same(compare):
    comparison = compare(lambda side, count: {"metrics": {}} if side == "after" else {})
    assert comparison.verdict == "unclear"
    assert "some starts did not measure step_ms" in describe_comparison(comparison)


def test_a_late_failure_of_after_is_a_regression(compare):
    comparison = compare(lambda *start: failure("host-oom") if start == ("after", 3) else {})
    assert (comparison.verdict, len(comparison.starts)) == ("failed", 5)


def test_a_taken_port_is_tried_again(compare):
    taken = failure("port-in-use", retryable=True)
    assert compare(lambda *start: taken if start == ("after", 2) else {}).verdict == "same"


@pytest.mark.parametrize(
    ("failing", "fields", "error"),
    [
        ("before", failure("gpu-oom"), InputError),
        ("before", failure("driver-mismatch"), InfrastructureError),
        ("after", failure("gpu-hardware"), InfrastructureError),
        ("after", failure("model-download", retryable=True), InfrastructureError),
    ],
)
def test_other_failures_are_no_regression(compare, failing, fields, error):
    with pytest.raises(error, match="it broke"):
        compare(lambda side, count: fields if side == failing else {})


def test_a_start_on_other_gpus_ends_it(compare):
    def start(side, count):
        names = {"launch": "a", "variant": "b", "model": "c", "runner": "box"}
        return {"attempt": Attempt(**names, mode="real", gpus=[f"GPU-{count}"])}

    with pytest.raises(InfrastructureError, match="other GPUs"):
        compare(start)
