"""How often `compare` calls equal sides different, and how often it finds a slowdown of 5%.

usage: compare_rates.py [--max-rounds N] [--slowdown PERCENT]

A seeded simulation of the command's own order, intervals and stopping rule. The slowdown is in one
metric only, and the rate is that of the metric in which it is hardest to find.
"""

import argparse
import itertools
import json
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean, stdev

from common import Targets
from compare_noise import RECORDED

from harness.cli.compare import MAX_ROUNDS
from harness.core.stats import MIN_SLACK
from harness.experiments.compare.sequential_test import SequentialTest

TRIALS = 2000
PREFILL, DECODE = "prefill_step_ms", "decode_step_ms"
RANGE_OF_TEN = 3.078  # the expected range of ten normal draws, in standard deviations

# The metrics of one start after another, with no difference between the sides.
Noise = Callable[[random.Random], Iterator[dict[str, float]]]


def spread(values: Sequence[float]) -> float:
    return stdev(map(math.log, values))


def normal(spreads: Mapping[str, float], drift: float = 0) -> Noise:
    def starts(randomness: random.Random) -> Iterator[dict[str, float]]:
        for number in itertools.count():
            yield {
                name: math.exp(randomness.gauss(number * drift, sigma))
                for name, sigma in spreads.items()
            }

    return starts


def resampled(series: Mapping[str, Sequence[float]], run_length: int) -> Noise:
    """Runs of consecutive real starts, which keep their outliers and, if long, their drift."""
    rows = [dict(zip(series, row, strict=True)) for row in zip(*series.values(), strict=True)]

    def starts(randomness: random.Random) -> Iterator[dict[str, float]]:
        while True:
            first = randomness.randrange(len(rows) - run_length + 1)
            yield from rows[first : first + run_length]

    return starts


def real_noise() -> dict[str, Noise]:
    """The GPU figures are those of solo mode in docs/measurements.md, taken to be normal."""
    # The widest ranges that round to those figures.
    ten_starts = {PREFILL: math.log(562.5 / 557.75), DECODE: math.log(13.065 / 13.045)}
    on_h200 = {name: width / RANGE_OF_TEN for name, width in ten_starts.items()}
    # More than `compare` meets, since it stays on one machine.
    two_machines = ((14.1, 14.4), (22.1, 22.3), (21.5, 20.8), (3.9, 3.9))
    between = math.sqrt(fmean(spread(pair) ** 2 for pair in two_machines))
    sources = {
        f"one H200 ({percentages(on_h200)})": normal(on_h200),
        f"decode on two H200 machines ({between:.2%} in both metrics)": normal(
            dict.fromkeys(on_h200, between)
        ),
    }
    for name, series in json.loads(RECORDED.read_text()).items():
        spreads = percentages({metric: spread(values) for metric, values in series.items()})
        sources[f"{name}, single starts ({spreads})"] = resampled(series, 1)
        sources[f"{name}, runs of four starts"] = resampled(series, 4)
    return sources


def made_up_noise() -> dict[str, Noise]:
    """To show where the limits are."""
    sources = {
        f"normal, {sigma:.1%}": normal({PREFILL: sigma, DECODE: sigma})
        for sigma in (0.01, 0.02, 0.025, 0.03, 0.05, 0.2)
    }
    sources["normal, 1%, and 1% slower at each start"] = normal({PREFILL: 0.01, DECODE: 0.01}, 0.01)
    sources["normal, 2%, in 14 metrics"] = normal({f"time_{n}": 0.02 for n in range(14)})
    sources["normal, 20%, in 14 metrics"] = normal({f"time_{n}": 0.2 for n in range(14)})
    return sources


def percentages(spreads: Mapping[str, float]) -> str:
    return ", ".join(f"{name.partition('_')[0]} {sigma:.2%}" for name, sigma in spreads.items())


def simulate(noise: Noise, slowed: str | None, args: argparse.Namespace) -> list[SequentialTest]:
    randomness, tests = random.Random(f"compare {slowed}"), []
    metrics = list(next(noise(randomness)))
    for _ in range(TRIALS):
        test, starts = SequentialTest(metrics, args.max_rounds, MIN_SLACK), noise(randomness)
        while not test.is_over:
            measured = [dict(next(starts)) for _ in test.next_order]
            for side, start in zip(test.next_order, measured, strict=True):
                if slowed and side == "after":
                    start[slowed] *= 1 + args.slowdown / 100
            test.add_round(measured)
        tests.append(test)
    return tests


def rates(name: str, noise: Noise, args: argparse.Namespace) -> tuple[float, float]:
    """The percentages of false alarms and of slowdowns that were found."""
    equal = simulate(noise, None, args)
    verdicts = [{finding.verdict for finding in test.findings()} for test in equal]
    false_alarms = 100 * fmean(bool(each & {"slower", "faster"}) for each in verdicts)
    found, rounds = min(
        (
            100 * fmean(test.verdict == "slower" for test in tests),
            fmean(len(test.rounds) for test in tests),
        )
        for tests in (simulate(noise, metric, args) for metric in equal[0].judged[:2])
    )
    print(
        f"{name}\n  equal: {false_alarms:.2f}% different, "
        f"{fmean(test.verdict == 'same' for test in equal):.0%} same, "
        f"in {fmean(len(test.rounds) for test in equal):.1f} rounds; "
        f"{args.slowdown:g}% slower: {found:.1f}% found, in {rounds:.1f} rounds"
    )
    return false_alarms, found


def main(args: argparse.Namespace) -> None:
    targets = Targets()
    for name, noise in real_noise().items():
        false_alarms, found = rates(name, noise, args)
        targets.at_most("false alarms", false_alarms, 5, "%")
        targets.at_least("slowdowns found", found, 90, "%")
    for name, noise in made_up_noise().items():
        targets.at_most("false alarms", rates(name, noise, args)[0], 5, "%")
    targets.exit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--max-rounds", type=int, default=MAX_ROUNDS)
    parser.add_argument("--slowdown", type=float, default=5, metavar="PERCENT")
    main(parser.parse_args())
