"""Reading and writing the history."""

import itertools
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from harness.core.errors import InputError
from harness.core.memory_record import LaunchMemory, MemoryRecord
from harness.core.outputs import encode_json
from harness.core.records import LAUNCH_METRICS
from harness.core.secrets import hide_in_id, hide_within
from harness.core.usage import LeaseRecord
from harness.results.changes.conditions import Conditions
from harness.results.history import stored_conditions
from harness.results.history.database import transaction
from harness.results.history.records import (
    Point,
    Series,
    Status,
    StoredFailure,
    StoredMemory,
    StoredResult,
    latest_credible_time,
)

_EVER = -(1 << 62)
_ADD_RESULT = f"""
    INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (series, at, sha) DO UPDATE SET
        status = max(status, excluded.status),
        flaky = flaky OR excluded.flaky
            OR (status != excluded.status AND min(status, excluded.status) = {Status.PASSED}),
        fingerprint = coalesce(fingerprint, excluded.fingerprint),
        seconds = max(seconds, excluded.seconds)"""
_ADD_ORIGIN = """
    INSERT INTO origins VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (series, at, sha) DO UPDATE SET
        url = coalesce(excluded.url, url), machine = coalesce(excluded.machine, machine)"""


@contextmanager
def open_history(path: Path | None, *, write: bool = False) -> Iterator["History"]:
    with transaction(path, write=write) as db:
        try:
            yield History(db)
        except (msgspec.DecodeError, zlib.error) as error:
            raise InputError(f"{path}: a record in it is damaged: {error}") from None


class History:
    """Verdicts and metrics from before a series was reset are kept, but not given out.

    Neither are those that are dated in the future, which would always count as the latest.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self._horizon = db, latest_credible_time()
        self._keys: dict[Series, tuple[int, int]] = {}

    def all_series(self) -> list[Series]:
        rows = self._db.execute("SELECT test, runner, mode FROM series")
        return sorted(map(Series._make, rows))

    def on_every_runner(self, series: Series) -> list[Series]:
        query = "SELECT test, runner, mode FROM series WHERE (test, mode) = (?, ?) ORDER BY runner"
        return list(map(Series._make, self._db.execute(query, (series.test, series.mode))))

    def add(self, entries: Iterable[StoredResult]) -> int:
        """Returns how many results were new. A result is its series, time and commit."""
        added = 0
        for entry in entries:
            added += (is_new := self._add_result(entry))
            self._add_origin(entry, entry.url or (entry.default_url if is_new else None))
            for memory in entry.memory:
                self._add_memory(entry.series.runner, entry.point, memory)
            self._add_leases(entry)
        return added

    def _add_result(self, entry: StoredResult) -> bool:
        run, series, point = self._db.execute, entry.series, entry.point
        key = self._id(series), point.at, point.commit
        is_new = not run(
            "SELECT 1 FROM results WHERE (series, at, sha) = (?, ?, ?)", key
        ).fetchone()
        verdict = int(point.status), point.flaky, point.fingerprint
        run(_ADD_RESULT, (*key, *verdict, entry.seconds, entry.launch, entry.fraction))
        if entry.failure:
            text = encode_json(entry.failure).decode()
            run("INSERT OR IGNORE INTO failures VALUES (?, ?, ?, ?)", (*key, text))
        for name, value in entry.metrics.items():
            # One alert for a slow start, and not one for each test.
            owner = entry.launch_series if name in LAUNCH_METRICS else series
            row = self._id(owner), name, point.at, point.commit, value
            run("INSERT OR IGNORE INTO metrics VALUES (?, ?, ?, ?, ?)", row)
        return is_new

    def _add_origin(self, entry: StoredResult, url: str | None) -> None:
        when = entry.point.at, entry.point.commit
        if url or entry.machine:
            for series in (entry.series, entry.launch_series):
                row = self._id(series), *when, url, entry.machine
                self._db.execute(_ADD_ORIGIN, row)
        if entry.conditions:
            key = self._id(entry.launch_series), *when
            # If a launch had several attempts, the one that failed is the one to explain.
            stored_conditions.store(self._db, key, entry.conditions, bool(entry.failure))

    def _add_leases(self, entry: StoredResult) -> None:
        """A lease is known by its start, since a shard and its merge both hold it."""
        for lease in entry.leases:
            id = self._id(entry.series._replace(test=hide_in_id(lease.usage.launch)))
            when = lease.usage.began_at, entry.point.at, entry.point.commit
            row = id, *when, encode_json(lease).decode()
            self._db.execute("INSERT OR REPLACE INTO leases VALUES (?, ?, ?, ?, ?)", row)

    def _add_memory(self, runner: str, point: Point, memory: LaunchMemory) -> None:
        id = self._id(Series(hide_in_id(memory.launch), runner, memory.mode))
        row = id, point.at, point.commit, memory.started_at, encode_json(memory.record).decode()
        self._db.execute("INSERT OR REPLACE INTO memory VALUES (?, ?, ?, ?, ?)", row)

    def reset(self, series: Series) -> None:
        self._db.execute(
            """UPDATE series SET reset_at = (SELECT max(at) FROM (
                SELECT at FROM results WHERE series = :id
                UNION ALL SELECT at FROM memory WHERE series = :id
                UNION ALL SELECT at FROM metrics WHERE series = :id) WHERE at <= :horizon)
            WHERE id = :id""",
            {"id": self._id(series), "horizon": self._horizon},
        )
        self._keys.clear()

    def remove(self, commit: str | None, after: int | None) -> int:
        """The results of a commit, or after a time, or both at once. Returns how many."""
        where = "WHERE sha = coalesce(:sha, sha) AND at > coalesce(:after, at - 1)"
        for table in (
            "leases",
            "conditions",
            "origins",
            "memory",
            "metrics",
            "failures",
            "results",
        ):
            cursor = self._db.execute(
                f"DELETE FROM {table} {where}", {"sha": commit, "after": after}
            )
        stored_conditions.delete_unused(self._db)
        return cursor.rowcount

    def count_from_the_future(self) -> int:
        query = """SELECT total((SELECT count(*) FROM results WHERE series = id AND at > ?))
            FROM series"""
        return int(self._db.execute(query, [self._horizon]).fetchone()[0])

    def latest_by_mode(self) -> dict[str, int]:
        return dict(
            self._db.execute(
                """SELECT mode, max((SELECT max(at) FROM results WHERE series = id AND at <= ?))
                AS latest FROM series GROUP BY mode HAVING latest IS NOT NULL""",
                [self._horizon],
            )
        )

    def verdicts(self, series: Series) -> Iterator[Point]:
        """Passes and failures, the latest first."""
        return self._points(series, self._key(series)[1], Status.PASSED)

    def errors(self, series: Series) -> Iterator[Point]:
        """The machine's errors since the last result of another kind, the latest first."""
        points = self._points(series, self._key(series)[1], Status.SKIPPED)
        return itertools.takewhile(lambda point: point.status == Status.ERROR, points)

    def launch_of(self, series: Series) -> str | None:
        query = "SELECT launch FROM results WHERE series = ? AND launch IS NOT NULL LIMIT 1"
        return next((row[0] for row in self._db.execute(query, self._key(series)[:1])), None)

    def results_after(self, series: Series, at: int) -> Iterator[Point]:
        """Every result, reset or not, the latest first."""
        return self._points(series, at, Status.SKIPPED)

    def failure(self, series: Series, point: Point) -> StoredFailure | None:
        query = "SELECT json FROM failures WHERE (series, at, sha) = (?, ?, ?)"
        row = self._db.execute(query, (self._key(series)[0], point.at, point.commit)).fetchone()
        if not row:
            return None
        # Filtered again, for secrets that were not known when it was added.
        return msgspec.convert(hide_within(msgspec.json.decode(row[0])), StoredFailure)

    def fraction(self, series: Series, point: Point) -> str | None:
        query = "SELECT fraction FROM results WHERE (series, at, sha) = (?, ?, ?)"
        row = self._db.execute(query, (self._key(series)[0], point.at, point.commit)).fetchone()
        return row[0] if row else None

    def url(self, series: Series, point: Point) -> str | None:
        query = "SELECT url FROM origins WHERE (series, at, sha) = (?, ?, ?)"
        row = self._db.execute(query, (self._key(series)[0], point.at, point.commit)).fetchone()
        return row[0] if row else None

    def conditions(self, series: Series, point: Point) -> Conditions:
        """Those of the test's launch."""
        return stored_conditions.load(self._db, self._key_of_launch(series, point))

    def ids_of_conditions(self, series: Series, point: Point) -> Mapping[str, int]:
        return stored_conditions.ids_of(self._db, self._key_of_launch(series, point))

    def _key_of_launch(self, series: Series, point: Point) -> stored_conditions.RunKey:
        query = "SELECT launch FROM results WHERE (series, at, sha) = (?, ?, ?)"
        row = self._db.execute(query, (self._key(series)[0], point.at, point.commit)).fetchone()
        if row and row[0]:
            series = series._replace(test=row[0])
        return self._key(series)[0], point.at, point.commit

    def leases_after(self, at: int) -> list[tuple[Series, Point, LeaseRecord]]:
        query = """SELECT test, runner, mode, at, sha, json FROM leases JOIN series ON series = id
            WHERE at > ? AND at <= ? ORDER BY began_at"""
        rows = self._db.execute(query, (at, self._horizon))
        return [
            (Series(*key), Point(at, commit), msgspec.json.decode(text, type=LeaseRecord))
            for *key, at, commit, text in rows
        ]

    def memory(self, series: Series) -> Iterator[StoredMemory]:
        """Of each start of a launch, the latest first."""
        query = """SELECT at, sha, json FROM memory WHERE series = ? AND at > ? AND at <= ?
            ORDER BY at DESC, started_at DESC"""
        for at, commit, text in self._db.execute(query, (*self._key(series), self._horizon)):
            record = msgspec.convert(hide_within(msgspec.json.decode(text)), MemoryRecord)
            yield StoredMemory(series, at, commit, record)

    def metric_names(self) -> list[tuple[Series, str]]:
        query = """SELECT test, runner, mode, name FROM series
            JOIN (SELECT DISTINCT series, name FROM metrics) ON series = id"""
        return sorted((Series(*key), name) for *key, name in self._db.execute(query))

    def measurements(self, series: Series, name: str, limit: int) -> list[tuple[int, str, float]]:
        """The time, commit and value of the last `limit`, the earliest first."""
        query = """SELECT at, sha, value FROM metrics
            WHERE series = ? AND at > ? AND at <= ? AND name = ?
            ORDER BY at DESC, sha DESC LIMIT ?"""
        rows = self._db.execute(query, (*self._key(series), self._horizon, name, limit))
        return rows.fetchall()[::-1]

    def passing_values(
        self, series: Series, name: str, limit: int, machine: str | None = None
    ) -> list[float]:
        """A failing run's values are left out, or a regression would become the norm.

        With a `machine`, so are another's. A run that names none is this machine's only while the
        series is not known to run on any other.
        """
        window = *self._key(series), self._horizon
        others = "SELECT 1 FROM origins WHERE series = ? AND at > ? AND at <= ? AND machine != ?"
        is_alone = not self._db.execute(others, (*window, machine)).fetchone()
        query = f"""SELECT value FROM metrics JOIN results USING (series, at, sha)
            LEFT JOIN origins USING (series, at, sha)
            WHERE series = ? AND at > ? AND at <= ? AND name = ? AND status = {Status.PASSED}
                AND (? OR machine = ?)
            ORDER BY at DESC LIMIT ?"""
        rows = self._db.execute(query, (*window, name, is_alone, machine, limit))
        return [value for (value,) in rows]

    def last_passing_value_of_each_machine(
        self, series: Series, name: str, limit: int
    ) -> list[float]:
        query = f"""SELECT value, max(at) AS latest FROM metrics
            JOIN results USING (series, at, sha) JOIN origins USING (series, at, sha)
            WHERE series = ? AND at > ? AND at <= ? AND name = ? AND status = {Status.PASSED}
                AND machine IS NOT NULL
            GROUP BY machine ORDER BY latest DESC LIMIT ?"""
        rows = self._db.execute(query, (*self._key(series), self._horizon, name, limit))
        return [value for value, _ in rows]

    def passing_seconds(self, series: Series, limit: int) -> list[float]:
        query = f"""SELECT seconds FROM results WHERE series = ? AND at > ? AND at <= ?
            AND status = {Status.PASSED} ORDER BY at DESC LIMIT ?"""
        rows = self._db.execute(query, (*self._key(series), self._horizon, limit))
        return [seconds for (seconds,) in rows]

    def _points(self, series: Series, after: int, least: Status) -> Iterator[Point]:
        query = """SELECT at, sha, status, flaky, fingerprint FROM results
            WHERE series = ? AND at > ? AND at <= ? AND status >= ? ORDER BY at DESC, sha DESC"""
        id = self._key(series)[0]
        return map(Point._make, self._db.execute(query, (id, after, self._horizon, int(least))))

    def _id(self, series: Series) -> int:
        if not self._key(series)[0]:
            added = self._db.execute("INSERT INTO series VALUES (NULL, ?, ?, ?, NULL)", series)
            self._keys[series] = added.lastrowid or 0, _EVER
        return self._keys[series][0]

    def _key(self, series: Series) -> tuple[int, int]:
        """Its id, which is 0 for an unknown one, and the time after which it counts."""
        if series not in self._keys:
            query = "SELECT id, reset_at FROM series WHERE (test, runner, mode) = (?, ?, ?)"
            id, reset_at = self._db.execute(query, series).fetchone() or (0, None)
            if not reset_at or reset_at > self._horizon:
                reset_at = _EVER
            self._keys[series] = id, reset_at
        return self._keys[series]
