"""Whether main, as the history knows it, already fails as a run just did."""

from harness.core.ids import file_of, is_launch_id
from harness.results.history.patterns import Record
from harness.results.history.records import Point, Series, Status, day_of, last_runs, short
from harness.results.history.store import History


def describe_status_on_main(history: History, series: Series, fingerprint: str | None) -> str:
    twins = history.on_every_runner(series)
    others = [twin.runner for twin in twins if twin != series and _passes(history, twin)]
    status = _on_this_runner(history, series, fingerprint)
    if others:
        return f"{status}; it passes on {', '.join(others)}"
    return status


def _on_this_runner(history: History, series: Series, fingerprint: str | None) -> str:
    def is_same(point: Point) -> bool:
        has_failed = point.status == Status.FAILED
        return has_failed and fingerprint is not None and point.fingerprint == fingerprint

    record = Record.of(history.verdicts(series))
    whole = series._replace(test=file_of(series.test))
    if not record.points and is_launch_id(series.test) and any(history.verdicts(whole)):
        return f"when its file ran whole, {_on_this_runner(history, whole, fingerprint)}"
    if not record.points:
        return f"main has no result for this test on {series.machine}"
    latest, recent = record.points[0], len(record.points)
    if same := record.failing_with(fingerprint):
        return f"main already fails this way: in {last_runs(len(same))}, since {_when(same[-1])}"
    if times := sum(map(is_same, record.points)):
        return (
            f"main failed this way in {times} of its last {recent} runs, though not in the latest"
        )
    if record.streak:
        failure = history.failure(series, latest)
        cause = failure.category if failure else "unknown"
        return f"main fails too, but in another way ({cause}) at {_when(latest)}"
    return f"this failure is new: main passed at {_when(latest)}"


def _passes(history: History, series: Series) -> bool:
    latest = next(history.verdicts(series), None)
    return latest is not None and latest.status == Status.PASSED


def _when(point: Point) -> str:
    return f"{short(point.commit)} ({day_of(point.at)})"
