"""How a test's failure came to an end."""

from dataclasses import dataclass

from harness.results.history.records import Point, Series, Status, day_of, short
from harness.results.history.store import History


@dataclass(frozen=True)
class Recovery:
    day: str
    text: str


def recovery_from(failure: Point, series: Series, history: History) -> Recovery | None:
    later = [p for p in history.results_after(series, failure.at) if p.status == Status.PASSED]
    if not later:
        return None
    point, every = later[-1], history.results_after(series, -1)
    had_passed = any(p.status == Status.PASSED and p.at < failure.at for p in every)
    text = f"{'Passed again' if had_passed else 'First passed'} on {day_of(point.at)}"
    if point.commit:
        text += f" at {short(point.commit)}"
    before, after = (history.fraction(series, each) for each in (failure, point))
    if before and after and before != after:
        text += f", when the fraction went from {before} to {after}"
    return Recovery(day_of(point.at), f"{text}.")
