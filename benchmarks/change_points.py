"""Our change points beside Apache Otava's, at its defaults. Needs `pip install apache-otava`."""

import random
from collections.abc import Callable, Sequence

from common import Targets
from otava.analysis import compute_change_points

from harness.results.history.shifts import find_shifts

SERIES = 2000
NOISE, STEP, MARGIN = 0.01, 0.03, 5

Detector = Callable[[Sequence[float]], list[int]]


def ours(values: Sequence[float]) -> list[int]:
    return [shift.start for shift in find_shifts(values)]


def otava(values: Sequence[float]) -> list[int]:
    return [point.index for point in compute_change_points(values)[0]]


def rates(detect: Detector, runs: int) -> tuple[float, float]:
    """Percentages: steps placed within one run, and flat series with any change point."""
    generator, placed, alarms = random.Random(runs), 0, 0
    for _ in range(SERIES):
        start, sign = generator.randint(MARGIN, runs - MARGIN), generator.choice((-1, 1))
        stepped = [generator.gauss(1 + sign * STEP * (n >= start), NOISE) for n in range(runs)]
        placed += any(abs(found - start) <= 1 for found in detect(stepped))
        alarms += bool(detect([generator.gauss(1, NOISE) for _ in range(runs)]))
    return 100 * placed / SERIES, 100 * alarms / SERIES


def main() -> None:
    targets = Targets()
    for runs in (20, 30, 60, 200):
        (placed, alarms), (peer_placed, peer_alarms) = rates(ours, runs), rates(otava, runs)
        targets.at_least(f"{runs} runs, placed within one, against Otava", placed, peer_placed, "%")
        targets.at_most(f"{runs} runs, false alarms, against Otava", alarms, peer_alarms, "%")
    targets.exit()


if __name__ == "__main__":
    main()
