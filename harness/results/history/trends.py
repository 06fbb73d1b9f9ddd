"""Find the alerts that a history calls for today."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, get_args

import msgspec

from harness.core.change import Change
from harness.core.ids import file_of, is_launch_id
from harness.core.links import Links, links_between
from harness.core.tables import format_metric
from harness.results.changes.ranking import Symptom, likeliest_changes
from harness.results.history import shifts
from harness.results.history.patterns import RECENT_RUNS, Record
from harness.results.history.records import (
    Point,
    Series,
    Status,
    day_of,
    iso_time,
    last_runs,
    short,
)
from harness.results.history.store import History

Kind = Literal["never-passed", "newly-failing", "flaky", "not-run", "metric-shift"]


class Alert(msgspec.Struct, kw_only=True):
    kind: Kind
    test: str
    runner: str
    mode: str
    first_commit: str  # for not-run, the last commit that ran
    since: str
    last_good_commit: str | None = None
    message: str
    passes_on: list[str] = []
    category: str | None = None
    fingerprint: str | None = None
    metric: str | None = None
    before: float | None = None
    after: float | None = None
    direction: str | None = None
    changes: list[Change] = []  # the likeliest, between the last good run and the first bad one
    links: Links = Links()

    @property
    def series(self) -> Series:
        return Series(self.test, self.runner, self.mode)


class Group(msgspec.Struct):
    """Alerts with one cause."""

    fingerprint: str
    category: str | None
    alerts: list[int]  # indices


class Trends(msgspec.Struct):
    alerts: list[Alert]
    groups: list[Group]

    @property
    def has_bad_news(self) -> bool:
        return any(alert.direction != "better" for alert in self.alerts)


def find_trends(history: History, now: int | None = None) -> Trends:
    """Unless given, `now` is the latest result of each mode."""
    latest, alerts = history.latest_by_mode(), list[Alert]()
    passing: dict[tuple[str, str], list[str]] = defaultdict(list)
    every = history.all_series()
    for series in every:
        record = Record.of(_verdicts(history, series, every))
        if not record.points:
            alerts += _never_judged(history, series, every)
        elif record.has_stopped(now or latest.get(series.mode, 0)):
            alerts.append(_stopped(history, series, record.points[0]))
        elif alert := _failing(history, series, record):
            alerts.append(alert)
        elif not record.streak:
            passing[series.test, series.mode].append(series.runner)
    for alert in alerts:
        alert.passes_on = passing[alert.test, alert.mode]
    for series, name in history.metric_names():
        alerts += _shifted(history, series, name)
    alerts.sort(key=lambda alert: get_args(Kind).index(alert.kind))
    return Trends(alerts, _groups(alerts))


def _verdicts(history: History, series: Series, every: Sequence[Series]) -> Iterable[Point]:
    """A file counts as passing whenever its tests or its launches have results of their own.

    pytest lists a file only when it cannot be imported. One of SGLang's may once have run whole.
    """
    if not series.test.endswith(".py"):
        return history.verdicts(series)
    inner = [*_tests_of(series, every), *_with_prefix(f"{series.test}[", series, every)]
    runs = {point[:2] for test in inner for point in history.verdicts(test)}
    points = {run: Point(*run, Status.PASSED) for run in runs}
    points |= {point[:2]: point for point in history.verdicts(series)}
    return [points[run] for run in sorted(points, reverse=True)]


def _tests_of(file: Series, every: Sequence[Series]) -> list[Series]:
    """The tests in a file, or in a launch's file, on the same machine."""
    return _with_prefix(f"{file_of(file.test)}::", file, every)


def _with_prefix(prefix: str, like: Series, every: Sequence[Series]) -> list[Series]:
    """`every` is sorted."""
    first, last = (bisect_left(every, (prefix + end,)) for end in ("", "\U0010ffff"))
    return [other for other in every[first:last] if other[1:] == like[1:]]


def _never_judged(history: History, series: Series, every: Sequence[Series]) -> Iterator[Alert]:
    """As when CI kills the job during this test every night, or the runner never came online."""
    if is_launch_id(series.test) and _tests_of(series, every):
        return  # each of its tests gets its own alert
    if len(errors := list(history.errors(series))) > 1:
        first = errors[-1]
        message = f"an error cut short all {len(errors)} runs, since {day_of(first.at)}"
        links = Links(first_red=history.url(series, first))
        yield _alert("never-passed", series, first.at, first.commit, message, links=links)


def _stopped(history: History, series: Series, last: Point) -> Alert:
    verdict = Status(last.status).name.lower()
    message = f"no verdict since {day_of(last.at)}, when it {verdict} at {short(last.commit)}"
    alert = _alert("not-run", series, last.at, last.commit, message)
    if last.status == Status.PASSED:
        alert.links = Links(last_green=history.url(series, last))
    return alert


def _failing(history: History, series: Series, record: Record) -> Alert | None:
    streak, good = record.streak, record.last_pass
    kind: Kind
    if record.is_flaky:
        recent = record.points[:RECENT_RUNS]
        bad = [point for point in recent if point.flaky or point.status == Status.FAILED]
        kind, first, good = "flaky", record.blips[0][0], None
        message = f"failed or needed a retry in {len(bad)} of the last {len(recent)} runs"
    elif streak and good:
        kind, first, bad = "newly-failing", streak[-1], streak
        runs = last_runs(len(bad))
        message = f"failed in {runs}, since {day_of(first.at)}; {_span(good.commit, first.commit)}"
    elif len(streak) > 1:
        kind, first, bad = "never-passed", streak[-1], streak
        message = f"failed in all {len(bad)} runs, since {day_of(first.at)}"
    else:
        return None
    alert = _alert(kind, series, first.at, first.commit, message)
    alert.fingerprint = bad[0].fingerprint
    if good:
        alert.last_good_commit = good.commit
    if failure := history.failure(series, bad[0]):
        alert.category = failure.category
    symptom = Symptom()
    if failure := history.failure(series, first):
        symptom = Symptom(failure.category, failure.details or failure.message)
    _add_span(alert, history, good or record.pass_before(first), first, symptom)
    return alert


def _add_span(
    alert: Alert, history: History, good: Point | None, bad: Point, symptom: Symptom
) -> None:
    series = alert.series
    alert.links = Links(first_red=history.url(series, bad))
    if good:
        green_url, red_url = history.url(series, good), alert.links.first_red
        alert.links = links_between(green_url, good.commit, red_url, bad.commit)
        before, after = history.conditions(series, good), history.conditions(series, bad)
        alert.changes = likeliest_changes(before, after, symptom)


def _shifted(history: History, series: Series, name: str) -> Iterator[Alert]:
    rows = history.measurements(series, name, shifts.WINDOW_RUNS)
    for shift in shifts.standing(shifts.find_shifts([row[2] for row in rows])):
        (good_at, good, _), (at, commit, _) = rows[shift.start - 1 : shift.start + 1]
        direction, (_, before, after) = shifts.direction(name, shift), shift
        change = direction
        if before:
            change = f"{(after - before) / abs(before):+.1%}, {direction}"
        message = f"{name} went from {format_metric(before)} to {format_metric(after)} ({change})"
        message += f" on {day_of(at)}, between {short(good)} and {short(commit)}"
        facts = {"metric": name, "before": before, "after": after, "direction": direction}
        alert = _alert("metric-shift", series, at, commit, message, last_good_commit=good, **facts)
        symptom = Symptom("gpu-oom" if "_gib" in name else "performance")
        _add_span(alert, history, Point(good_at, good), Point(at, commit), symptom)
        yield alert


def _alert(kind: Kind, series: Series, at: int, commit: str, message: str, **more: Any) -> Alert:
    where = series._asdict() | more
    return Alert(kind=kind, first_commit=commit, since=iso_time(at), message=message, **where)


def _groups(alerts: Sequence[Alert]) -> list[Group]:
    groups: dict[str, Group] = {}
    for index, alert in enumerate(alerts):
        if key := alert.fingerprint:
            groups.setdefault(key, Group(key, alert.category, [])).alerts.append(index)
    return list(groups.values())


def _span(good: str, bad: str) -> str:
    if good == bad:
        return f"{short(bad)} passed before, so look at the machine"
    return f"last good {short(good)}, first bad {short(bad)}"
