"""Where things go in a plot. The template draws them."""

import itertools
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from harness.core.tables import format_metric
from harness.results.history.records import Timeline, day_of, short
from harness.results.report.digest import Metric


class PlotArea(NamedTuple):
    width: int
    height: int
    left: int = 56
    top: int = 20

    @property
    def right(self) -> int:
        return self.width - 10

    @property
    def bottom(self) -> int:
        return self.height - 22


class Mark(NamedTuple):
    x: float
    y: float
    label: str = ""


@dataclass(frozen=True)
class Plot:
    frame: PlotArea
    line: list[Mark]
    rules: list[Mark]  # horizontal, labelled on the axis
    events: list[Mark]  # vertical, labelled at `y`
    ends: tuple[str, str]
    levels: list[tuple[Mark, Mark]]


@dataclass(frozen=True)
class _Scale:
    frame: PlotArea
    last_x: float
    low: float
    high: float

    def __call__(self, x: float, y: float, label: str = "") -> Mark:
        frame, span = self.frame, self.high - self.low
        across = up = 0.5
        if self.last_x:
            across = x / self.last_x
        if 0 < span < float("inf"):
            up = (y - self.low) / span
        return Mark(
            round(frame.left + across * (frame.right - frame.left), 1),
            round(frame.bottom - up * (frame.bottom - frame.top), 1),
            label,
        )


def metric_plot(metric: Metric) -> Plot:
    rows, values = metric.rows, [value for _, _, value in metric.rows]
    at = _Scale(PlotArea(380, 130), len(rows) - 1, min(values), max(values))
    starts = [0, *(shift.start for shift in metric.shifts), len(rows)]
    levels = []
    if metric.shifts:
        for start, end in itertools.pairwise(starts):
            level = fmean(values[start:end])
            levels.append((at(start, level), at(end - 1, level)))
    return Plot(
        at.frame,
        [
            at(n, value, f"{format_metric(value, digits=6)} on {day_of(time)}, {short(sha)}")
            for n, (time, sha, value) in enumerate(rows)
        ],
        [at(0, value, format_metric(value, digits=4)) for value in {at.low, at.high}],
        [Mark(at(n - 0.5, 0).x, 12, short(rows[n][1])) for n in starts[1:-1]],
        (day_of(rows[0][0]), day_of(rows[-1][0])),
        levels,
    )


def memory_plot(timeline: Timeline) -> Plot:
    points, phases = timeline.used_gib, timeline.phases_s
    end = max([points[-1][0], *phases.values()])
    # Phases can begin moments apart, so each label has a line of its own.
    at = _Scale(
        PlotArea(760, 170 + 13 * len(phases), top=10 + 13 * len(phases)), end, 0, timeline.total_gib
    )
    # A value holds until the next one.
    times = [seconds for seconds, _ in points[1:]] + [end]
    line = [
        at(x, used)
        for (since, used), until in zip(points, times, strict=True)
        for x in (since, until)
    ]
    return Plot(
        at.frame,
        line,
        [at(0, gib, f"{gib:.0f} GiB") for gib in (0, timeline.total_gib)],
        [Mark(at(s, 0).x, 12 + 13 * n, name) for n, (name, s) in enumerate(phases.items())],
        ("0 s", f"{end:.0f} s"),
        [],
    )
