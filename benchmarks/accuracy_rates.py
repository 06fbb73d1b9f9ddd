"""The false alarms and the power of checks.accuracy and checks.gsm8k, by seeded simulation.

usage: accuracy_rates.py
"""

import random
import sys
from pathlib import Path
from statistics import fmean

from common import Targets

from harness.checks.standard import Standard

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from sampled_scores import KINDS, percent_failing

QUESTIONS = (30, 198, 1314)  # AIME, GPQA Diamond and GSM8K
REFERENCES = (0.5, 0.8, 0.967, 0.995)
RUNS, POWER_RUNS = 5000, 1000
DROPS = ((30, 0.8, 0.15), (198, 0.8, 0.06), (1314, 0.967, 0.01))  # questions, reference, drop


def false_alarms(targets: Targets) -> None:
    for kind in KINDS:
        rates = {}
        for questions in QUESTIONS:
            for mean in REFERENCES:
                rate = percent_failing(Standard(mean), kind, questions, mean, RUNS)
                rates[f"{questions} questions at {mean}"] = rate
        worst = max(rates, key=rates.__getitem__)
        targets.at_most(f"false alarms, {kind} (most with {worst})", rates[worst], 1, "%")


def power(targets: Targets) -> None:
    for questions, reference, drop in DROPS:
        print(f"{questions} questions, from {reference} to {reference - drop:g}")
        standard, caught = Standard(reference), {}
        for kind in KINDS:
            caught[kind] = percent_failing(standard, kind, questions, reference - drop, POWER_RUNS)
            print(f"        caught {caught[kind]:5.1f}%  {kind}")
        gain = caught["16 samples, correlation 0.3"] - caught["one sample"]
        targets.at_least("power gained by 16 samples at correlation 0.3", gain, 20, "points")


def with_measured_reference(questions: int, mean: float, earlier_runs: int) -> float:
    """The percentage of false alarms, if the reference is the mean of some earlier runs."""
    generator, draw, failures = random.Random(0), KINDS["one sample"], 0
    for _ in range(RUNS):
        reference = fmean(draw(generator, questions * earlier_runs, mean))
        failures += not Standard(reference).is_met(draw(generator, questions, mean))
    return 100 * failures / RUNS


def measured_references(targets: Targets) -> None:
    for questions, mean, _ in DROPS:
        what = f"false alarms, {questions} questions at {mean}, reference measured in"
        print(f"        {what} 1 run: {with_measured_reference(questions, mean, 1):.2f} %")
        targets.at_most(f"{what} 10 runs", with_measured_reference(questions, mean, 10), 1, "%")


def main() -> None:
    targets = Targets()
    false_alarms(targets)
    power(targets)
    measured_references(targets)
    targets.exit()


if __name__ == "__main__":
    main()
