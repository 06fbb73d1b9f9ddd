"""What a report shows, drawn from a history."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.ids import file_of, is_launch_id
from harness.results.history.junit import ImportOrigin, JunitReader
from harness.results.history.records import DAY_S, Point, Series, Status, StoredFailure, day_of
from harness.results.history.recovery import Recovery, recovery_from
from harness.results.history.shifts import WINDOW_RUNS, Shift, find_shifts
from harness.results.history.store import History, open_history
from harness.results.history.trends import Trends, find_trends
from harness.results.report.cost import Cost, cost_after
from harness.results.report.plan_errors import PlanError, find_plan_errors

NO_COMMIT = ""


@dataclass
class Incident:
    """One cause in one launch on one runner, as it was last seen."""

    number: int
    series: Series
    latest: Point
    failure: StoredFailure
    tests: dict[str, None] = field(default_factory=dict)
    days: set[str] = field(default_factory=set)
    is_current: bool = False
    recovery: Recovery | None = None
    url: str | None = None  # of the latest run that had it


@dataclass(frozen=True)
class Cell:
    point: Point  # the worst of its day
    incident: Incident | None


@dataclass(frozen=True)
class Row:
    series: Series
    cells: dict[str, Cell]  # by day
    latest: Point | None  # unless it no longer matters

    @property
    def is_green(self) -> bool:
        points = [cell.point for cell in self.cells.values()]
        return all(p.status in (Status.PASSED, Status.SKIPPED) and not p.flaky for p in points)


@dataclass(frozen=True)
class Metric:
    series: Series
    name: str
    rows: Sequence[tuple[int, str, float]]  # time, commit and value
    shifts: Sequence[Shift]


@dataclass(frozen=True)
class Digest:
    days: list[str]
    rows: list[Row]  # the troubled ones first
    incidents: list[Incident]  # the current ones first
    metrics: list[Metric]  # those with a change point first
    trends: Trends | None  # a single run has none
    plan_errors: list[PlanError]
    cost: Cost | None  # of a history's last night, or of all the runs

    @property
    def cost_heading(self) -> str:
        return f"Cost of {self.days[-1]}" if self.trends else "Cost"

    @property
    def tally(self) -> str:
        """Each test's latest result."""
        stopped = set()
        if self.trends:
            stopped = {alert.series for alert in self.trends.alerts if alert.kind == "not-run"}
        latest = [
            row.latest.status for row in self.rows if row.latest and row.series not in stopped
        ]
        counts = {status.name.lower(): latest.count(status) for status in reversed(Status)}
        counts["no longer run"] = len(stopped)
        return ", ".join(f"{n} {name}" for name, n in counts.items() if n) or "no results"


def digest_of_history(path: Path, nights: int) -> Digest:
    with open_history(path) as history:
        return _digest(history, nights, find_trends(history))


def digest_of_runs(paths: Sequence[Path], runner: str | None, nights: int) -> Digest:
    reader = JunitReader(ImportOrigin(NO_COMMIT, runner, default_at=int(time.time())))
    with open_history(None, write=True) as history:
        history.add(entry for path in paths for entry in reader.read(path))
        return _digest(history, nights, None)


def _digest(history: History, nights: int, trends: Trends | None) -> Digest:
    end = (max(history.latest_by_mode().values(), default=0) // DAY_S + 1) * DAY_S
    incidents: dict[object, Incident] = {}
    rows, start = [], max(end - nights * DAY_S, 0) - 1
    recent = {series: list(history.results_after(series, start)) for series in history.all_series()}
    last_in_parts: dict[Series, int] = defaultdict(int)
    for series, points in recent.items():
        if points and is_launch_id(series.test) and any(history.verdicts(series)):
            whole = series._replace(test=file_of(series.test))
            last_in_parts[whole] = max(last_in_parts[whole], points[0].at)
    for series, points in recent.items():
        if points:
            # No pass follows a lost shard, or a file that now runs launch by launch.
            is_over = points[0].at < last_in_parts.get(series, 0) or (
                points[0].at < end - DAY_S and _has_only_errors_of_a_launch(history, series)
            )
            rows.append(_row(history, series, points, incidents, is_over))
    metrics = []
    for series, name in history.metric_names():
        if values := history.measurements(series, name, WINDOW_RUNS):
            metrics.append(Metric(series, name, values, find_shifts([v for _, _, v in values])))
    troubled = {row.series.test for row in rows if not row.is_green}
    if trends:
        troubled |= {alert.test for alert in trends.alerts}
    return Digest(
        sorted({day for row in rows for day in row.cells}),
        sorted(rows, key=lambda row: row.series.test not in troubled),
        sorted(incidents.values(), key=lambda each: (not each.is_current, -each.latest.at)),
        sorted(metrics, key=lambda metric: not metric.shifts),
        trends,
        find_plan_errors(history, start),
        cost_after(history, end - DAY_S - 1 if trends else start),
    )


def _has_only_errors_of_a_launch(history: History, series: Series) -> bool:
    return is_launch_id(series.test) and not any(history.verdicts(series))


def _row(
    history: History,
    series: Series,
    points: Sequence[Point],
    incidents: dict[object, Incident],
    is_over: bool,
) -> Row:
    own: dict[str | None, Incident] = {}
    by_day: dict[str, list[Cell]] = defaultdict(list)
    for point in points:  # the latest first
        incident = None
        if point.fingerprint:
            incident = own.get(point.fingerprint)
        has_failed = point.status in (Status.FAILED, Status.ERROR)
        if has_failed and not incident and (failure := history.failure(series, point)):
            # A failed start is one failure, however many tests it fails.
            key = (
                series.runner,
                series.mode,
                failure.details or series.test,
                failure.evidence or series.test,
                point.at,
            )
            incident = incidents.setdefault(key, Incident(len(incidents), series, point, failure))
            own[point.fingerprint] = incident
            incident.tests[series.test] = None
            incident.url = incident.url or history.url(series, point)
            incident.is_current |= point is points[0] and not is_over
            incident.recovery = incident.recovery or recovery_from(point, series, history)
        if has_failed and incident:
            incident.days.add(day_of(point.at))
        by_day[day_of(point.at)].append(Cell(point, incident if has_failed else None))
    cells = {day: max(cells, key=lambda cell: cell.point.status) for day, cells in by_day.items()}
    return Row(series, cells, None if is_over else points[0])
