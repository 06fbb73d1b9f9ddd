"""The SQLite file: its schema, its version and its errors."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from harness.core.errors import HarnessError, InfrastructureError, InputError
from harness.core.ownership import HISTORY_APPLICATION_ID

APPLICATION_ID = int.from_bytes(HISTORY_APPLICATION_ID)
LOCK_TIMEOUT_S = 300

# A file at version N has had the first N of these. Append to the list; never edit it.
MIGRATIONS = [
    (
        """CREATE TABLE series (
            id INTEGER PRIMARY KEY, test TEXT NOT NULL, runner TEXT NOT NULL, mode TEXT NOT NULL,
            reset_at INTEGER, UNIQUE (test, runner, mode))""",
        """CREATE TABLE results (
            series INTEGER, at INTEGER, sha TEXT, status INTEGER NOT NULL, flaky INTEGER NOT NULL,
            fingerprint TEXT, seconds REAL NOT NULL, launch TEXT, fraction TEXT,
            PRIMARY KEY (series, at, sha)) WITHOUT ROWID""",
        """CREATE TABLE metrics (
            series INTEGER, name TEXT, at INTEGER, sha TEXT, value REAL NOT NULL,
            PRIMARY KEY (series, name, at, sha)) WITHOUT ROWID""",
        """CREATE TABLE failures (
            series INTEGER, at INTEGER, sha TEXT, json TEXT NOT NULL,
            PRIMARY KEY (series, at, sha))""",
    ),
]
# These change the meaning of nothing else, so a file keeps its version, and gets them with its
# next write. Until then it can be read where it is read-only, and by many at once.
ADDED_TABLES = {
    "memory": """(series INTEGER, at INTEGER, sha TEXT, started_at TEXT, json TEXT NOT NULL,
        PRIMARY KEY (series, at, sha, started_at))""",
    "origins": """(series INTEGER, at INTEGER, sha TEXT, url TEXT, machine TEXT,
        PRIMARY KEY (series, at, sha)) WITHOUT ROWID""",
    "conditions": """(series INTEGER, at INTEGER, sha TEXT, topic TEXT, facts INTEGER NOT NULL,
        PRIMARY KEY (series, at, sha, topic)) WITHOUT ROWID""",
    "facts": "(id INTEGER PRIMARY KEY, digest BLOB UNIQUE, compressed_json BLOB NOT NULL)",
    "leases": """(series INTEGER, began_at TEXT, at INTEGER, sha TEXT, json TEXT NOT NULL,
        PRIMARY KEY (series, began_at))""",
}


@contextmanager
def transaction(path: Path | None, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """One atomic transaction. Writing creates the file. With no path, the history is in memory."""
    if path and not path.is_file():
        if path.exists():
            raise InputError(f"{path}: not a file")
        if not write:
            raise InputError(f"{path}: no such history; `moe-harness history add` starts one")
        path.parent.mkdir(parents=True, exist_ok=True)
    # SQLite takes a file of one byte for an empty database.
    if path and path.is_file() and path.stat().st_size == 1:
        raise InputError(f"{path}: file is not a database")
    try:
        # No write-ahead log: this way the history is one file, to copy or to keep on NFS.
        location = path.absolute() if path else ":memory:"
        db = sqlite3.connect(location, LOCK_TIMEOUT_S)
        with closing(db), db:
            db.execute("PRAGMA temp_store = MEMORY")
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _migrate(db, path)
            _add_tables(db, write)
            yield db
    except sqlite3.DatabaseError as error:
        raise _explain(error, path) from None


def _migrate(db: sqlite3.Connection, path: Path | None) -> None:
    owner, version, tables = db.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version"""
    ).fetchone()
    if tables and owner != APPLICATION_ID:
        raise InputError(f"{path}: another program's database, not a history")
    if version > len(MIGRATIONS):
        raise InputError(
            f"{path}: a history of version {version}, and this moe-harness reads up to "
            f"{len(MIGRATIONS)}; upgrade it"
        )
    for number, statements in enumerate(MIGRATIONS[version:], start=version + 1):
        for statement in statements:
            db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {number}")


def _add_tables(db: sqlite3.Connection, write: bool) -> None:
    present = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    for name in ADDED_TABLES.keys() - present:
        # A reader gets an empty one that is no part of the file.
        db.execute(f"CREATE {'' if write else 'TEMP '}TABLE {name} {ADDED_TABLES[name]}")


def _explain(error: sqlite3.DatabaseError, path: Path | None) -> HarnessError:
    if error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR")):
        return InfrastructureError(f"{path}: {error}")
    return InputError(f"{path}: {error}")
