"""Reading and writing the history."""

import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import msgspec

from harness.history.database import transaction
from harness.history.records import Entry, Failure, Point, Series, Status
from harness.spec.records import LAUNCH_METRICS

_EVER = -(1 << 62)
_ADD_RESULT = f"""
    INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (series, at, sha) DO UPDATE SET
        status = max(status, excluded.status),
        flaky = flaky OR excluded.flaky
            OR (status != excluded.status AND min(status, excluded.status) = {Status.PASSED}),
        fingerprint = coalesce(fingerprint, excluded.fingerprint),
        seconds = max(seconds, excluded.seconds)"""


@contextmanager
def open_history(path: Path | None, *, write: bool = False) -> Iterator["History"]:
    with transaction(path, write=write) as db:
        yield History(db)


class History:
    """Verdicts and metrics from before a series was reset are kept, but not given out."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    @cached_property
    def _index(self) -> dict[Series, tuple[int, int]]:
        """Each series' id, and the time after which it counts."""
        rows = self._db.execute("SELECT id, reset_at, test, runner, mode FROM series")
        return {Series(*key): (id, reset_at or _EVER) for id, reset_at, *key in rows}

    def all_series(self) -> list[Series]:
        return sorted(self._index)

    def add(self, entries: Iterable[Entry]) -> int:
        """Returns how many results were new. A result is its series, time and commit."""
        run, added = self._db.execute, 0
        for series, point, seconds, metrics, failure, launch, fraction in entries:
            key = self._id(series), point.at, point.commit
            known = run("SELECT 1 FROM results WHERE (series, at, sha) = (?, ?, ?)", key)
            added += not known.fetchone()
            verdict = int(point.status), point.flaky, point.fingerprint
            run(_ADD_RESULT, (*key, *verdict, seconds, launch, fraction))
            if failure:
                text = msgspec.json.encode(failure).decode()
                run("INSERT OR IGNORE INTO failures VALUES (?, ?, ?, ?)", (*key, text))
            for name, value in metrics.items():
                # Or one slow start would be an alert for each of its tests.
                owner = (
                    series._replace(test=launch) if launch and name in LAUNCH_METRICS else series
                )
                row = self._id(owner), name, point.at, point.commit, value
                run("INSERT OR IGNORE INTO metrics VALUES (?, ?, ?, ?, ?)", row)
        return added

    def reset(self, series: Series) -> None:
        self._db.execute(
            """UPDATE series SET reset_at = (SELECT max(at) FROM (
                SELECT at FROM results WHERE series = :id
                UNION ALL SELECT at FROM metrics WHERE series = :id)) WHERE id = :id""",
            {"id": self._id(series)},
        )
        del self._index

    def latest_by_mode(self) -> dict[str, int]:
        return dict(
            self._db.execute(
                """SELECT mode, max((SELECT max(at) FROM results WHERE series = id)) AS latest
                FROM series GROUP BY mode HAVING latest IS NOT NULL"""
            )
        )

    def verdicts(self, series: Series) -> Iterator[Point]:
        """Passes and failures, the latest first."""
        return self._points(series, self._index.get(series, (0, 0))[1], Status.PASSED)

    def errors(self, series: Series) -> Iterator[Point]:
        """The machine's errors since the last result of another kind, the latest first."""
        points = self._points(series, self._index[series][1], Status.SKIPPED)
        return itertools.takewhile(lambda point: point.status == Status.ERROR, points)

    def launch_of(self, series: Series) -> str | None:
        query = "SELECT launch FROM results WHERE series = ? AND launch IS NOT NULL LIMIT 1"
        return next((row[0] for row in self._db.execute(query, self._index[series][:1])), None)

    def results_after(self, series: Series, at: int) -> Iterator[Point]:
        """Every result, reset or not, the latest first."""
        return self._points(series, at, Status.SKIPPED)

    def failure(self, series: Series, point: Point) -> Failure | None:
        query = "SELECT json FROM failures WHERE (series, at, sha) = (?, ?, ?)"
        row = self._db.execute(query, (self._index[series][0], point.at, point.commit)).fetchone()
        return msgspec.json.decode(row[0], type=Failure) if row else None

    def fraction(self, series: Series, point: Point) -> str | None:
        query = "SELECT fraction FROM results WHERE (series, at, sha) = (?, ?, ?)"
        row = self._db.execute(query, (self._index[series][0], point.at, point.commit)).fetchone()
        return row[0] if row else None

    def metric_names(self) -> list[tuple[Series, str]]:
        by_id = {id: series for series, (id, _) in self._index.items()}
        rows = self._db.execute("SELECT DISTINCT series, name FROM metrics")
        return sorted((by_id[id], name) for id, name in rows)

    def measurements(self, series: Series, name: str, limit: int) -> list[tuple[int, str, float]]:
        """The time, commit and value of the last `limit`, the earliest first."""
        query = """SELECT at, sha, value FROM metrics WHERE series = ? AND at > ? AND name = ?
            ORDER BY at DESC, sha DESC LIMIT ?"""
        return self._db.execute(query, (*self._index[series], name, limit)).fetchall()[::-1]

    def passing_values(self, series: Series, name: str, limit: int) -> list[float]:
        """A failing run's values are left out, or a regression would become the norm."""
        query = f"""SELECT value FROM metrics JOIN results USING (series, at, sha)
            WHERE series = ? AND at > ? AND name = ? AND status = {Status.PASSED}
            ORDER BY at DESC LIMIT ?"""
        rows = self._db.execute(query, (*self._index.get(series, (0, 0)), name, limit))
        return [value for (value,) in rows]

    def passing_seconds(self, series: Series, limit: int) -> list[float]:
        query = f"""SELECT seconds FROM results WHERE series = ? AND at > ?
            AND status = {Status.PASSED} ORDER BY at DESC LIMIT ?"""
        rows = self._db.execute(query, (*self._index.get(series, (0, 0)), limit))
        return [seconds for (seconds,) in rows]

    def _points(self, series: Series, after: int, least: Status) -> Iterator[Point]:
        query = """SELECT at, sha, status, flaky, fingerprint FROM results
            WHERE series = ? AND at > ? AND status >= ? ORDER BY at DESC, sha DESC"""
        id = self._index.get(series, (0, 0))[0]
        return map(Point._make, self._db.execute(query, (id, after, int(least))))

    def _id(self, series: Series) -> int:
        if series not in self._index:
            added = self._db.execute("INSERT INTO series VALUES (NULL, ?, ?, ?, NULL)", series)
            self._index[series] = added.lastrowid or 0, _EVER
        return self._index[series][0]
