import pytest

from harness.core.errors import InputError
from harness.experiments.bisect import ends
from harness.experiments.bisect.verdict import FailureTarget, MetricTarget, Observation


def run(**tests):
    """Each test has passed, was skipped, or failed with that fingerprint."""
    return Observation(
        passed={test for test, outcome in tests.items() if outcome == "passed"},
        fingerprints={t: o for t, o in tests.items() if o not in ("passed", "skipped")},
        messages={t: o for t, o in tests.items() if o != "passed"},
    )


PASS, OURS, OTHER = run(a="passed"), run(a="ours"), run(a="other")


@pytest.mark.parametrize(
    ("observations", "verdict", "runs_saved"),
    [
        ([PASS, PASS, PASS], "good", 0),
        ([PASS, OURS, PASS], "bad", 1),
        ([PASS, OTHER, OURS], "skip", 1),
        ([run(b="other", a="ours")], "bad", 0),
        ([run(a="passed", b="other", c="skipped")], "good", 0),
        ([run(a="skipped", b="passed")], "skip", 0),
        ([Observation(obstacle="no build")], "skip", 0),
    ],
)
def test_a_commit_is_good_only_if_the_sought_test_passes_every_run(
    observations, verdict, runs_saved
):
    left = iter(observations)
    assert FailureTarget("ours", {"a"}).judge("c", left).verdict == verdict
    assert len(list(left)) == runs_saved


@pytest.mark.parametrize(
    ("values", "verdict"), [([99, 10, 97], "good"), ([91, 200, 93], "bad"), ([99, None], "skip")]
)
def test_a_metric_belongs_to_the_nearer_end(values, verdict):
    runs = [Observation(metrics={"x": value} if value else {}) for value in values]
    assert MetricTarget("x", 100, 90).judge("c", runs).verdict == verdict


def test_the_bad_end_gives_the_failure_and_its_odds_of_hiding():
    bad = [run(a="ours", parity="skipped"), PASS]
    target = ends.failure_at(bad, None)
    assert target == FailureTarget("ours", {"a"})
    assert "a chance of 25.0%" in ends.warn_if_flaky(target, bad)[0]
    with pytest.raises(InputError, match="fails in another way"):
        ends.failure_at(bad, "another")


def test_ends_whose_runs_overlap_are_no_shift():
    with pytest.raises(InputError, match="does not shift"):
        ends.shift_between("x", [100, 104, 96], [98, 97, 99])
