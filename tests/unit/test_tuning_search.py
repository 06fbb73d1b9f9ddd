"""The search, against a server that follows the measured H200 sweep."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fakes.engine.sglang.memory import usage_at
from forecasts import QWEN_30G, SWEEP, forecast
from harness.core.records import Attempt, Diagnosis
from harness.engines.memory_lines import read_memory_lines
from harness.experiments.tune.search import best_of, next_fraction
from harness.experiments.tune.trial import Goal, Trial, judge
from harness.experiments.tune.tuner import Tuning
from harness.serving.load import worst_case
from support import LOGS

H200_GIB, H100_GIB = 139.13, 78.5
GOAL = Goal(margin_gib=2, needed_tokens=20_000)


def attempt(**fields):
    return Attempt(launch="", variant="", model="", runner="", mode="real", **fields)


def start(fraction, free_gib, goal):
    usage = usage_at(fraction, free_gib)
    log = read_memory_lines([f"Load weight begin. avail mem={free_gib:.2f} GB", *usage.lines])
    if usage.free_at_start_gib >= 0 and not usage.kv_tokens:
        ending = attempt(diagnosis=Diagnosis(category="kv-pool-too-small"))
    elif min(usage.free_at_start_gib, usage.free_under_load_gib) < 0:
        ending = attempt(diagnosis=Diagnosis(category="gpu-oom"))
    else:
        ending = attempt(least_headroom_gib=usage.free_under_load_gib)
    return judge(fraction, ending, log, goal)


def search(first, free_gib=H200_GIB, goal=GOAL, start=start):
    trials = [start(first, free_gib, goal)]
    while fraction := next_fraction(trials, goal, free_gib):
        assert fraction not in [trial.fraction for trial in trials]
        trials += [start(fraction, free_gib, goal)]
    return trials


@pytest.mark.parametrize("run", SWEEP[2:], ids=lambda run: run["fraction"])
def test_the_fake_server_follows_the_sweep_wherever_it_took_the_load(run):
    usage = usage_at(float(run["fraction"]), H200_GIB)
    assert (usage.free_at_start_gib < 0) == (run["outcome"] == "OOM at start")
    assert (usage.free_under_load_gib < 0) == ("OOM" in run["outcome"])
    if "OOM" not in run["outcome"]:
        headroom_gib = (143_155 - int(run["peak_mib"])) / 1024
        assert usage.free_under_load_gib == pytest.approx(headroom_gib, abs=0.25)
        assert any("Disabling" in line for line in usage.lines) == (run["prefill_graph"] == "False")


def test_from_the_plan_it_takes_two_starts_and_each_card_gets_its_own_value():
    values = set()
    for runner, free_gib in [("1-gpu-h200", None), ("1-gpu-h100", None), ("1-gpu-h200", 50)]:
        plan = forecast(QWEN_30G, runner, version="0.5.17", free_gib=free_gib)
        trials = search(plan.recommended, plan.budget.free_before_load_gib)
        assert len(trials) == 2
        assert 2 <= best_of(trials).headroom_gib <= 3
        values.add(best_of(trials).fraction)
    assert len(values) == 3


@given(st.integers(50, 995), st.integers(45, 280))
def test_from_anywhere_it_ends_within_a_gib_of_the_margin(thousandths, free_gib):
    trials = search(thousandths / 1000, free_gib)
    assert 2 <= best_of(trials).headroom_gib <= 3
    assert len(trials) <= 4


def test_a_fraction_that_loses_a_feature_is_rejected_though_it_serves():
    trials = search(0.965, goal=Goal(margin_gib=0.1, needed_tokens=1))
    assert (trials[0].outcome, trials[0].detail) == ("too-high", "SGLang turned off prefill graphs")
    assert best_of(trials).fraction < trials[0].gate < 0.965


def test_the_real_log_says_where_the_graphs_come_back():
    with gzip.open(LOGS / "h200-0.5.17-fraction-0.97.log.gz", "rt") as lines:
        log = read_memory_lines(lines)
    assert (log.free_before_load_gib, log.kv_tokens) == (H200_GIB, 9_158_338)
    assert log.lowest_fraction == pytest.approx(0.217, abs=0.001)  # as SGLang put it at 0.15
    assert judge(0.97, attempt(), log, GOAL).gate == pytest.approx(0.9635, abs=0.0001)


@pytest.mark.parametrize(("free_gib", "most_starts"), [(25, 1), (33, 2), (36.5, 3)])
def test_it_says_when_no_fraction_works(free_gib, most_starts):
    trials = search(0.85, free_gib)
    assert best_of(trials) is None
    assert len(trials) <= most_starts


def test_an_oom_that_the_line_does_not_foretell_is_bisected():
    def with_a_cliff(fraction, free_gib, goal):
        if fraction > 0.884:
            return Trial(fraction, "too-high", "gpu-oom")
        return start(fraction, free_gib, goal)

    trials = search(0.85, start=with_a_cliff)
    assert 0.879 <= best_of(trials).fraction <= 0.884
    assert len(trials) <= 7


def test_a_steeper_line_is_learnt():
    def steep(fraction, free_gib, goal):
        log = read_memory_lines([f"Load weight begin. avail mem={free_gib} GB"])
        return judge(fraction, attempt(least_headroom_gib=(0.9 - fraction) * 170), log, goal)

    trials = search(0.85, start=steep)
    assert [trial.outcome for trial in trials] == ["good", "too-high", "good"]


def test_an_unrelated_failure_or_a_capped_pool_ends_it():
    crash = judge(
        0.9, attempt(diagnosis=Diagnosis(category="jit-compile")), read_memory_lines([]), GOAL
    )
    assert (crash.outcome, next_fraction([crash], GOAL, H200_GIB)) == ("unrelated", None)
    roomy = [Trial(0.9, "good", "", headroom_gib=90, kv_tokens=4096)]
    assert next_fraction(roomy, Goal(2, 2048, max_total_tokens=4096), H200_GIB) is None
    assert next_fraction(roomy, Goal(2, 2048), H200_GIB) == 0.995


def test_the_load_fills_every_dp_rank_and_keeps_to_the_servers_limits():
    info = {"tp_size": 8, "attn_dp_size": 8, "max_total_num_tokens": 10**6}
    assert worst_case(info) == [(8, 16000), (256, 512), (2048, 32)]
    assert worst_case(info | {"max_running_requests": 48})[1:] == [(48, 512), (48, 32)]
    small = {"tp_size": 1, "max_total_num_tokens": 4096, "max_req_input_len": 2042}
    assert worst_case(small) == [(1, 2010), (7, 512), (85, 32)]


def test_a_fusion_probe_that_raises_is_no_sign_of_too_little_memory():
    vote = "FlashInfer workspace preflight: the memory probe failed on at least one rank."
    error = "FlashInfer workspace preflight probe failed (no multicast). Skipping allreduce fusion."
    assert list(read_memory_lines([vote]).features_off) == ["all-reduce fusion"]
    assert not read_memory_lines([error, vote]).features_off


def test_a_good_value_outlives_a_later_unrelated_failure():
    trials = [
        Trial(fraction=0.87, outcome="good", detail=""),
        Trial(fraction=0.88, outcome="unrelated", detail=""),
    ]
    tuning = Tuning(None, None, trials)
    assert (tuning.result, tuning.best.fraction) == ("tuned", 0.87)
