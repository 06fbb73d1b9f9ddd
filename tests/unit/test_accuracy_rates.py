"""benchmarks/accuracy_rates.py has the same simulation, with more runs and more cases."""

import random
from statistics import fmean

import pytest

from harness.checks.standard import Standard
from harness.checks.tally import Tally
from harness.core.stats import chance_of_scores, solve
from sampled_scores import KINDS, percent_failing


def exact_chance(scores, mean):
    """The weighted draws above `mean` and those below it run out one by one, in a race."""
    above = [score - mean for score in [*scores, 1] if score > mean]
    below = [mean - score for score in scores if score < mean]
    wins = [0.0] * len(below) + [1.0]
    for up in above:
        for n in reversed(range(len(below))):
            outlasts = up / (up + below[n])
            wins[n] = outlasts * wins[n + 1] + (1 - outlasts) * wins[n]
    return wins[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("questions", [4, 30, 198])
def test_the_approximate_chance_is_near_the_exact_one_where_it_decides(kind, questions):
    scores = [0.25, *KINDS[kind](random.Random(0), questions, 0.8)]
    reference = solve(lambda mean: chance_of_scores(scores, mean) > 0.005)
    assert 0.0042 < exact_chance(scores, reference) < 0.0053


@pytest.mark.parametrize(
    ("scores", "mean", "chance"),
    [([1, 1], 1, 1), ([1, 0.999], 1, 0), ([0, 0], 0, 1), ([0.25, 0.25], 0.5, 1)],
)
def test_the_chance_at_the_edges_and_at_the_centre(scores, mean, chance):
    assert chance_of_scores(scores, mean) == chance


@pytest.mark.parametrize("kind", KINDS)
def test_the_simulated_scores_have_the_mean_that_they_claim(kind):
    assert fmean(KINDS[kind](random.Random(0), 40_000, 0.8)) == pytest.approx(0.8, abs=0.006)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reference", [0.8, 0.99])
def test_false_alarms_are_at_most_one_in_a_hundred(kind, reference):
    assert percent_failing(Standard(reference), kind, 30, reference, runs=1000) <= 1


def test_repeats_catch_a_drop_more_often():
    def caught(kind):
        return percent_failing(Standard(0.8), kind, 30, 0.65, runs=300)

    assert caught("16 samples, correlation 0.3") > caught("one sample") + 20


@pytest.mark.parametrize("repeats", [1, 2, 8])
@pytest.mark.parametrize("standard", [Standard(0.85), Standard(None, 0.7), Standard(0.8, 0.65)])
def test_a_run_that_is_hopeless_at_any_point_fails_in_the_end(standard, repeats):
    generator, outcomes = random.Random(0), set()
    for _ in range(40):
        order, skill = list(range(20)) * repeats, generator.uniform(0.45, 0.9)
        generator.shuffle(order)
        tally, was_hopeless = Tally(20, repeats), False
        for question in order:
            is_right = generator.random() < skill
            tally.add(question, is_right)
            if not (is_right or was_hopeless):
                was_hopeless = standard.is_hopeless(tally.best_case, repeats)
        outcomes.add((was_hopeless, standard.is_met(tally.best_case)))
    assert (True, True) not in outcomes
    assert outcomes >= {(True, False), (False, True)}
