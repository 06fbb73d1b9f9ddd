"""Simulated evaluations. Each kind draws the questions' scores of one run, with a given mean."""

import math
import random
from functools import cache, partial
from itertools import accumulate


def chance_of_right(right, samples, mean, correlation):
    """The beta-binomial distribution, as an urn: each answer makes more of its kind likelier."""
    if correlation == 1:
        return mean * (right == samples) + (1 - mean) * (right == 0)
    step = correlation / (1 - correlation)
    rights = math.prod(mean + n * step for n in range(right))
    wrongs = math.prod(1 - mean + n * step for n in range(samples - right))
    ways = math.comb(samples, right)
    return ways * rights * wrongs / math.prod(1 + n * step for n in range(samples))


@cache
def distribution(counts, mean, correlation):
    outcomes = [(right, samples) for samples in counts for right in range(samples + 1)]
    chances = [chance_of_right(*outcome, mean, correlation) for outcome in outcomes]
    return [right / samples for right, samples in outcomes], list(accumulate(chances))


def repeated(counts, correlation, generator, questions, mean):
    scores, weights = distribution(counts, mean, correlation)
    return generator.choices(scores, cum_weights=weights, k=questions)


def same_questions(generator, questions, mean):
    """Every run has the same easy half and the same hard half."""
    spread, half = 0.9 * min(mean, 1 - mean), questions // 2
    easy = repeated((4,), 0.3, generator, half, mean + spread)
    return easy + repeated((4,), 0.3, generator, half, mean - spread)


def full_or_partial(generator, questions, mean):
    """Two values leave the test no slack, as 0 and 1 do, but take the approximate path."""
    partial_share = (1 - mean) / 0.9
    return generator.choices([0.1, 1], [partial_share, 1 - partial_share], k=questions)


def rare_zeros(generator, questions, mean):
    """A run often has no zero and so no spread, which misleads a t-test."""
    usual = (1 + mean) / 2
    return generator.choices([usual, 0], [mean, usual - mean], k=questions)


def rare_perfect(generator, questions, mean):
    """A run often lacks the few perfect scores that lift the mean."""
    perfect_share = 0.03
    usual = (mean - perfect_share) / (1 - perfect_share)
    return generator.choices([usual, 1], [1 - perfect_share, perfect_share], k=questions)


KINDS = {
    "one sample": partial(repeated, (1,), 0),
    "16 samples, correlation 0": partial(repeated, (16,), 0),
    "16 samples, correlation 0.3": partial(repeated, (16,), 0.3),
    "16 samples, correlation 0.9": partial(repeated, (16,), 0.9),
    "16 samples, correlation 1": partial(repeated, (16,), 1),
    "1 to 8 samples, correlation 0.5": partial(repeated, (1, 2, 4, 8), 0.5),
    "4 samples, the same questions": same_questions,
    "fractions in 50 steps": partial(repeated, (50,), 0.2),
    "full or partial marks": full_or_partial,
    "fractions with rare zeros": rare_zeros,
    "fractions with rare perfect scores": rare_perfect,
}


def percent_failing(standard, kind, questions, mean, runs):
    generator = random.Random(f"{kind} {questions} {mean}")
    failures = 0
    for _ in range(runs):
        failures += not standard.is_met(KINDS[kind](generator, questions, mean))
    return 100 * failures / runs
