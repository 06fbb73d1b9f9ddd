import json
import math
from types import SimpleNamespace

import pytest

from harness import checks
from harness.checks.noise import measure_noise
from harness.core.divergence import compare
from harness.core.outputs import write_json
from harness.core.records import (
    Attempt,
    Parity,
    Partition,
    Result,
    Run,
    Sample,
    Selection,
    ShardPlan,
)
from harness.results.runs.results import read_results, write_results
from harness.serving.live_server import LiveServer
from harness.serving.server import live_of


def sample(prompt=(-2.0, -3.0), tokens=(1, 2), runner_up=-1.2):
    return Sample(
        list(prompt), list(tokens), [-1.0, -1.0], [{t: -1.0, 9: runner_up} for t in tokens]
    )


@pytest.mark.parametrize(
    ("ours", "baseline", "fault"),
    [
        (sample(prompt=(-2.1, -3.1)), sample(), None),
        (sample(prompt=(-2.5, -3.0)), sample(), "differ by 0.125 on average"),
        (sample(prompt=(None, -3.0)), sample(), "differ by inf"),
        (sample(tokens=(9, 5)), sample(), None),
        (sample(tokens=(1, 9)), sample(runner_up=-4), "diverges at token 1"),
        (sample(tokens=(8, 2)), sample(), "diverges at token 0"),
        (sample(prompt=(-2.0,)), sample(), "another number of tokens"),
    ],
)
def test_outputs_may_part_only_at_a_near_tie_and_within_the_tolerance(ours, baseline, fault):
    found = compare(Parity("base", "probe", 0.1, [ours]), [baseline]).fault
    assert fault in found if fault else found is None


@pytest.mark.parametrize(
    ("noise", "healthy", "broken"),
    [
        (0.0000127, 0.000002, 0.521),
        (0.0618, 0.043, 0.531),
        (0.119, 0.082, 0.547),
        (0.382, 0.206, 0.591),
    ],
    ids=["float32", "bf16", "fp8", "nvfp4"],
)
def test_the_noise_of_each_precision_tells_a_layout_from_swapped_experts(noise, healthy, broken):
    def fault(gap):
        ours = sample(prompt=(-2 - 2 * gap, -3 - 2 * gap))
        return compare(
            Parity("base", "probe", 1, [ours], follows_noise=True), [sample()], noise
        ).fault

    assert fault(1.5 * healthy) is None
    assert "the limit for a rounding noise of" in fault(broken)


class Rounding(LiveServer):
    """It scores prompts `shift` lower than usual, and by prefill `noise` lower than by decode."""

    shift = noise = 0
    settings = (("dtype", "bfloat16"),)

    def sample(self, prompts, tokens):
        return [sample(prompt=(-2 - 2 * self.shift, -3 - 2 * self.shift))]

    def score_by_prefill(self, samples):
        return [[{t: p - self.noise for t, p in top.items()} for top in samples[0].top_logprobs]]

    def info(self):
        return dict(self.settings)


@pytest.fixture
def judge(scripted, tmp_path):
    """Runs the check on a baseline and then on a variant. Returns the first failure's message."""

    def run(noise, shift, past=(), settings=Rounding.settings, role=None, **options):
        server = scripted.as_fixture(tmp_path)
        live = live_of(server)
        live.__class__, live.noise, live.settings = Rounding, noise, settings
        live.role = role
        live.check_results.past_values = lambda metric: dict(past).get(metric, [])
        try:
            checks.parity(server, **options)
            live.launch_id, live.shift = "other", shift
            checks.parity(server, **options)
        except pytest.fail.Exception as failure:
            return str(failure)
        return ""

    return run


@pytest.mark.parametrize(
    ("noise", "shift", "options", "fault"),
    [
        (0.3, 0.25, {}, ""),
        (0.3, 0.25, {"tolerance": 0.1}, "differ by 0.25 on average, over 0.1"),
        (0.01, 0.05, {}, "over 0.03, the limit for a rounding noise of 0.01"),
        (0.01, 0.05, {"tolerance": 0.1}, ""),
        (2, 0, {}, "no parity with its own prefill"),
        (2, 0, {"tolerance": 0.1}, ""),
        (2, 0, {"tolerance": 0.1, "role": "router"}, "no parity with its own prefill"),
        (0, 0.05, {}, ""),
        (0, 0.3, {}, "a rounding noise of 0.06"),
        (0, 0.3, {"settings": {"quantization": "modelopt_fp4"}}, ""),
        (0, 0.05, {"settings": {"dtype": "float32"}}, "over 0.001"),
        (0.05, 0.12, {"past": {"parity_logprob_error": [0.04] * 4}}, ""),
        (0.05, 0.12, {"past": {"parity_logprob_error": [0.04] * 5}}, "over 0.08, the limit from"),
        (0.05, 0.07, {"past": {"parity_logprob_error": [0] * 5}}, ""),
        (0.5, 0, {"past": {"parity_noise": [0.05] * 5}}, "own prefill: decode's log-probabilities"),
        (0.05, 0, {"past": {"parity_noise": [0] * 5}}, ""),
    ],
)
def test_the_limit_follows_the_baselines_noise_and_the_past(judge, noise, shift, options, fault):
    found = judge(noise, shift, **options)
    assert fault in found if fault else not found


@pytest.mark.parametrize(
    ("differing", "gap", "noise"),
    [(40, 0.3, 0.3), (16, 0.3, 0.3), (2, 0.3, 0), (1, 1.2, 0), (1, math.inf, math.inf)],
)
def test_steps_that_round_alike_do_not_dilute_the_noise(differing, gap, noise):
    gaps = [0] * (120 - differing) + [gap] * differing
    server = SimpleNamespace(score_by_prefill=lambda _: [[{}, {7: -1 - each}] for each in gaps])
    replies = [Sample([], [7, 7], [-1, -1], [{7: -1}] * 2)] * 120
    assert measure_noise(server, replies) == pytest.approx(noise)


def test_merge_goes_by_the_noise_that_another_shard_measured(command, tmp_path):
    for variant, own in {"A": sample(), "B": sample(prompt=(-2.5, -3.5))}.items():
        run = read_results(shard(tmp_path / variant, variant, own))
        (parity,) = run.results[0].parities
        parity.tolerance, parity.follows_noise, parity.noise = 1, True, {"A": 0.3}.get(variant)
        write_results(run, tmp_path / variant)
    command("merge", "A", "B")
    assert merged(tmp_path)[1]["metrics"] == {"parity_logprob_error": 0.25}


def shard(folder, variant, own=None, outcome=None, runner="cpu", hour=0):
    is_waiting = bool(own) and variant != "A"
    result = Result(
        id=f"f.py::t[{variant}]",
        launch=f"f.py[{variant}]",
        outcome=outcome or ("skipped" if is_waiting else "passed"),
        attempt="f/attempt-1",
        parities=[Parity("f.py[A]", "probe", 0.1, [own], is_waiting)] if own else [],
    )
    attempt = Attempt(
        launch=result.launch,
        variant=variant,
        model="m",
        runner=runner,
        mode="cpu",
        folder="f/attempt-1",
    )
    run = Run(
        runner=runner, mode="cpu", started_at=f"2026-01-01T0{hour}:00:00+00:00", results=[result]
    )
    run.attempts = {attempt.folder: attempt}
    write_results(run, folder)
    return folder


def merged(folder):
    return json.loads((folder / "out/merged/results.json").read_text())["results"]


def test_merge_judges_parity_and_points_to_each_shards_evidence(command, tmp_path):
    samples = {"A": sample(), "B": sample(), "C": sample(prompt=(-9.0, -9.0))}
    text = command("merge", *(shard(tmp_path / v, v, s) for v, s in samples.items()), code=1)
    assert [result["outcome"] for result in merged(tmp_path)] == ["passed", "passed", "failed"]
    assert merged(tmp_path)[2]["diagnosis"]["category"] == "accuracy"
    assert "no parity with f.py[A]" in text
    assert "evidence: C/f/attempt-1" in text


def test_a_missing_baseline_fails_the_merge_until_a_later_one_has_it(command, tmp_path):
    assert "no parity baseline" in command(
        "merge", shard(tmp_path / "B", "B", sample()), "--out=first", code=1
    )
    command("merge", "first", shard(tmp_path / "A", "A", sample(), hour=1))
    assert [(r["outcome"], r["flaky"]) for r in merged(tmp_path)] == [("passed", False)] * 2


@pytest.mark.parametrize(
    ("first", "second", "stands", "code"),
    [
        ("failed", "passed", ("passed", True), 0),
        ("passed", "failed", ("failed", False), 1),
        ("error", "passed", ("passed", False), 0),
        ("failed", "skipped", ("failed", False), 1),
        ("error", "not-run", ("error", False), 3),
    ],
)
def test_a_reruns_verdict_stands(command, tmp_path, first, second, stands, code):
    later = shard(tmp_path / "2", "A", outcome=second, hour=1)
    command("merge", later, shard(tmp_path / "1", "A", outcome=first), code=code)
    assert [(result["outcome"], result["flaky"]) for result in merged(tmp_path)] == [stands]


def test_a_clean_rerun_clears_an_error_of_the_whole_launch(command, tmp_path):
    run = read_results(shard(tmp_path / "1", "A"))
    run.results.append(Result(id="f.py[A]", launch="f.py[A]", outcome="error"))
    write_results(run, tmp_path / "1")
    command("merge", "1", code=3)
    command("merge", "1", shard(tmp_path / "2", "A", hour=1))


def test_merge_refuses_what_it_would_spoil(command, tmp_path):
    a, b = shard(tmp_path / "a", "A"), shard(tmp_path / "b", "A", runner="other")
    assert "cpu (cpu), other (cpu)" in command("merge", a, b, code=2)
    assert "would be lost" in command("merge", a, "--out=a", code=2)
    (b / "results.json").write_text("[" * 100_000)
    assert "not valid JSON" in command("merge", b, code=2)
    (b / "results.json").write_text('{"format": 3}')
    assert "format 3" in command("merge", b, code=2)


def test_a_plan_for_one_variant_does_not_fail_for_its_baseline(command, tmp_path):
    plan = ShardPlan(runner="cpu", selection=Selection(), partitions=[Partition(1, ["f.py[B]"])])
    write_json(tmp_path / "plan.json", plan)
    command("merge", "--plan=plan.json", shard(tmp_path / "B", "B", sample()))
    assert merged(tmp_path)[0]["outcome"] == "skipped"
