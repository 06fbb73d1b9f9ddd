"""An attempt's memory trace, cut down to what a plot needs."""

import itertools
from pathlib import Path

from harness.core.attempt_folders import MEMORY_TRACE, AttemptFolder, failed_part
from harness.core.errors import InputError
from harness.core.memory_trace import read_trace
from harness.results.history.records import Timeline

SLICES = 150


def read_timeline(folder: Path) -> Timeline | None:
    """None without a readable trace: a CPU run has none, and evidence may have been pruned."""
    try:
        folder = failed_part(folder)
        attempt = AttemptFolder(folder).read_attempt()
        readings = read_trace(folder / MEMORY_TRACE)
    except InputError:
        return None
    if not readings:
        return None
    gpu = min(readings, key=lambda reading: reading.free_gib).gpu
    trace = [reading for reading in readings if reading.gpu == gpu]
    phases = dict(attempt.phases_s)
    if attempt.startup_s:
        phases["serving"] = attempt.startup_s
    points = [(reading.seconds, round(reading.used_gib, 2)) for reading in trace]
    return Timeline(gpu, round(trace[0].used_gib + trace[0].free_gib, 2), _thinned(points), phases)


def _thinned(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The peak and the last value of each slice of time."""
    width, kept = points[-1][0] / SLICES or 1, {points[0]}
    for _, group in itertools.groupby(points, key=lambda point: point[0] // width):
        inside = list(group)
        kept |= {max(inside, key=lambda point: point[1]), inside[-1]}
    return sorted(kept)
