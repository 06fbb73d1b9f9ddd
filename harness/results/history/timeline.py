"""An attempt's memory trace, cut down to what a plot needs."""

import csv
import itertools
from collections import defaultdict
from pathlib import Path

from harness.core.attempt_folders import MEMORY_TRACE, AttemptFolder
from harness.core.errors import InputError
from harness.core.files import read_text
from harness.results.history.records import Timeline

MAX_TRACE_MIB = 64
SLICES = 150


def read_timeline(folder: Path) -> Timeline | None:
    """None without a readable trace: a CPU run has none, and evidence may have been pruned."""
    traces: dict[int, list[tuple[float, float, float]]] = defaultdict(list)
    try:
        attempt = AttemptFolder(folder).read_attempt()
        # A kill can leave half a line at the end.
        whole_lines = read_text(folder / MEMORY_TRACE, MAX_TRACE_MIB).split("\n")[:-1]
        for row in csv.DictReader(whole_lines):
            used, free = (float(row[column]) / 1024 for column in ("used_mib", "free_mib"))
            traces[int(row["gpu"])].append((float(row["seconds"]), used, free))
        gpu = min(traces, key=lambda gpu: min(free for _, _, free in traces[gpu]))
    except (InputError, KeyError, TypeError, ValueError, csv.Error):
        return None
    phases = dict(attempt.phases_s)
    if attempt.startup_s:
        phases["serving"] = attempt.startup_s
    _, used, free = traces[gpu][0]
    points = [(seconds, round(used, 2)) for seconds, used, _ in traces[gpu]]
    return Timeline(gpu, round(used + free, 2), _thinned(points), phases)


def _thinned(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The peak and the last value of each slice of time."""
    width, kept = points[-1][0] / SLICES or 1, {points[0]}
    for _, group in itertools.groupby(points, key=lambda point: point[0] // width):
        inside = list(group)
        kept |= {max(inside, key=lambda point: point[1]), inside[-1]}
    return sorted(kept)
