"""What a metric's name says of it, and which metrics decide a comparison."""

import re
from collections.abc import Collection, Sequence

from harness.core.errors import InputError, suggest
from harness.core.records import LAUNCH_METRICS
from harness.results.history.shifts import Shift, direction

_SPEED = re.compile(r"\b(latency|ttft|itl|time|seconds?|sec|s|ms|throughput|tps)\b")


def is_speed(metric: str) -> bool:
    """Whether it is a duration or a rate whose name tells which way is better."""
    words = re.sub(r"[\W_]+", " ", metric.lower())
    is_named_so = bool(_SPEED.search(words)) and not metric.endswith("_accuracy")
    return is_named_so and direction(metric, Shift(0, 1, 2)) != "changed"


def is_worse(metric: str, ratio: float) -> bool:
    return direction(metric, Shift(0, 1, ratio)) == "worse"


def metrics_to_judge(measured: Collection[str], wanted: Sequence[str]) -> list[str]:
    """Those that are wanted, by their name or by its part before a dot. By default, every speed.

    The default leaves out the launch's own, such as its start-up time, which varies too much.
    """
    speeds = list(filter(is_speed, measured))
    if not wanted:
        return [name for name in speeds if name not in LAUNCH_METRICS]
    chosen = []
    for name in wanted:
        if not (found := [speed for speed in speeds if f"{speed}.".startswith(f"{name}.")]):
            raise InputError(
                f"--metric {name} is no speed that it measured; {suggest(name, speeds)}"
            )
        chosen += found
    return list(dict.fromkeys(chosen))
