"""Tell by its content whether we wrote a file. Nothing else is ever replaced or deleted."""

import re
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any

import msgspec

from harness.core.errors import InputError
from harness.core.files import MAX_RECORD_MIB, read_json
from harness.core.records import Attempt, Run, ShardPlan

# In each folder that we make to hold evidence.
MARKER_FILE = ".moe-harness"
HISTORY_APPLICATION_ID = b"MoEH"
JOURNAL_HEADING = "moe-harness: results that are newer than results.json\n"

_HEAD_BYTES = 4096


class Kind(Enum):
    """What a path that the user chose is meant to hold."""

    RESULTS = "a run's results"
    JUNIT = "a run's JUnit file"
    JOURNAL = "a run's journal"
    PLAN = "a plan of shards"
    SNAPSHOTS = "a host's snapshot"
    PAGE = "an HTML report"
    HISTORY = "a history"
    TICKET = "a place in the queue for GPUs"
    FOLDER = "a folder of evidence"


def is_ours(path: Path, kind: Kind) -> bool:
    """Whether its content shows that we wrote it, and as that kind of output."""
    try:
        if kind is Kind.FOLDER:
            return not path.is_symlink() and _is_our_folder(path)
        return path.is_file() and _PROOFS[kind](path)
    except (OSError, InputError):
        return False


def _is_our_folder(folder: Path) -> bool:
    # An upload can leave out the hidden marker, so an attempt's record counts as proof too.
    if (folder / MARKER_FILE).is_file() or _is_record(folder / "attempt.json", Attempt):
        return True
    return _has_keys(folder / "ep.json", {"outcome", "runner", "job", "evidence"})


def _is_record(path: Path, shape: type[msgspec.Struct]) -> bool:
    """Checks only the keys, so that a file of a later format also counts as ours."""
    return _has_keys(path, {f.name for f in msgspec.structs.fields(shape) if f.required})


def _has_keys(path: Path, required: set[str]) -> bool:
    return path.is_file() and {"format", *required} <= read_json(path, MAX_RECORD_MIB).keys()


def _is_snapshots(path: Path) -> bool:
    data = read_json(path, MAX_RECORD_MIB)
    nodes: Any = data.get("nodes")
    if data.keys() != {"format", "nodes"} or not nodes or not isinstance(nodes, list):
        return False
    return all(isinstance(node, dict) and {"node", "facts"} <= node.keys() for node in nodes)


def _begins_with(pattern: bytes) -> Callable[[Path], bool]:
    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL) is not None

    return matches


_PROOFS: dict[Kind, Callable[[Path], bool]] = {
    Kind.RESULTS: lambda path: _is_record(path, Run),
    Kind.JUNIT: _begins_with(rb'<\?xml [^>]*>\s*<testsuites[^>]*>\s*<testsuite name="moe-harness"'),
    Kind.JOURNAL: _begins_with(JOURNAL_HEADING.encode()),
    Kind.PLAN: lambda path: _is_record(path, ShardPlan),
    Kind.SNAPSHOTS: _is_snapshots,
    Kind.PAGE: _begins_with(rb"\s*<!doctype html>.*default-src 'none'.*<title>moe-harness: "),
    Kind.TICKET: lambda path: path.name[7:].isdigit() and _begins_with(rb'\Z|\["')(path),
    Kind.HISTORY: _begins_with(rb"SQLite format 3\0.{52}" + HISTORY_APPLICATION_ID),
}
