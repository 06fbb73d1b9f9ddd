"""The conditions of each launch's runs. Most repeat night after night, so each is stored once."""

import sqlite3
import zlib
from collections.abc import Mapping
from hashlib import sha256

import msgspec

from harness.core.outputs import encode_json
from harness.core.secrets import hide_within
from harness.results.changes.conditions import Conditions, Facts

RunKey = tuple[int, int, str]  # a series' id, a time and a commit


def store(db: sqlite3.Connection, key: RunKey, conditions: Conditions, replaces: bool) -> None:
    if not replaces and ids_of(db, key):
        return
    db.execute("DELETE FROM conditions WHERE (series, at, sha) = (?, ?, ?)", key)
    for topic, facts in conditions.items():
        text = encode_json(dict(sorted(facts.items())))
        digest = sha256(text).digest()[:16]
        db.execute("INSERT OR IGNORE INTO facts VALUES (NULL, ?, ?)", (digest, zlib.compress(text)))
        db.execute(
            "INSERT INTO conditions SELECT ?, ?, ?, ?, id FROM facts WHERE digest = ?",
            (*key, str(topic), digest),
        )


def ids_of(db: sqlite3.Connection, key: RunKey) -> Mapping[str, int]:
    """By topic. Equal facts have the same id."""
    query = "SELECT topic, facts FROM conditions WHERE (series, at, sha) = (?, ?, ?)"
    return dict(db.execute(query, key))


def load(db: sqlite3.Connection, key: RunKey) -> Conditions:
    query = """SELECT topic, CAST(compressed_json AS BLOB)
        FROM conditions JOIN facts ON conditions.facts = id WHERE (series, at, sha) = (?, ?, ?)"""
    return {topic: _decode(data) for topic, data in db.execute(query, key)}


def delete_unused(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM facts WHERE id NOT IN (SELECT facts FROM conditions)")


def _decode(data: bytes) -> Facts:
    # Filtered again, for secrets that were not known when it was added.
    return msgspec.convert(hide_within(msgspec.json.decode(zlib.decompress(data))), Facts)
