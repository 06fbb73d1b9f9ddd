"""What the history keeps."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import IntEnum
from typing import NamedTuple

import msgspec

from harness.core.errors import InputError
from harness.core.links import Links
from harness.core.memory_record import LaunchMemory, MemoryRecord
from harness.core.usage import LeaseRecord
from harness.results.changes.conditions import Conditions

DAY_S = 24 * 3600


class Status(IntEnum):
    """Stored as these numbers. If one run has a test twice, the higher number wins."""

    SKIPPED = 0
    ERROR = 1  # the machine's fault, so no verdict on the test
    PASSED = 2
    FAILED = 3


class Series(NamedTuple):
    test: str  # a launch's id, for what is measured once per server
    runner: str
    mode: str

    @property
    def machine(self) -> str:
        if self.mode in ("real", self.runner):
            return self.runner
        return f"{self.runner} ({self.mode})"


class Point(NamedTuple):
    """One run of a series."""

    at: int  # seconds since 1970
    commit: str
    status: int = Status.SKIPPED
    flaky: bool = False
    fingerprint: str | None = None


class Timeline(msgspec.Struct):
    """The fullest GPU's memory during one attempt."""

    gpu: int
    total_gib: float
    used_gib: list[tuple[float, float]]  # by second
    phases_s: dict[str, float]


class StoredFailure(msgspec.Struct, kw_only=True):
    category: str
    message: str
    details: str = ""
    notes: list[str] = []
    commands: list[str] = []  # that reproduce it
    evidence: str | None = None  # the attempt's folder, where it was when it was added
    timeline: Timeline | None = None
    # Since main's last pass, if the run had a history to look in.
    changes: list[str] = []
    links: Links = Links()


class StoredResult(NamedTuple):
    series: Series
    point: Point
    seconds: float
    metrics: dict[str, float]
    failure: StoredFailure | None = None
    launch: str | None = None
    fraction: str | None = None  # with its source, as in "0.86 (lock file)"
    memory: Sequence[LaunchMemory] = ()  # of its whole suite, on the first result
    leases: Sequence[LeaseRecord] = ()  # the same
    url: str | None = None  # of its CI run
    default_url: str | None = None  # that of the job which adds it
    machine: str | None = None  # as in Attempt
    conditions: Conditions | None = None

    @property
    def launch_series(self) -> Series:
        return self.series._replace(test=self.launch or self.series.test)


class StoredMemory(NamedTuple):
    series: Series
    at: int
    commit: str
    record: MemoryRecord

    @property
    def run(self) -> str:
        name = f"the {self.series.mode} run of {day_of(self.at)}"
        return f"{name} at {short(self.commit)}" if self.commit else name


def parse_time(text: str) -> int:
    """In ISO's form or in HTTP's, which Mocha writes. A time without a zone is UTC."""
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            time = parse(text.strip())
            return int(time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).timestamp())
    raise InputError(f"{text!r} is not an ISO time, such as 2026-05-15T00:00:00Z")


def latest_credible_time() -> int:
    """A day ahead, since a local time may be written without its zone."""
    return int(datetime.now(UTC).timestamp()) + DAY_S


def iso_time(at: int) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat()


def day_of(at: int) -> str:
    return iso_time(at)[:10]


def last_runs(count: int) -> str:
    if count > 1:
        return f"its last {count} runs"
    return "its last run"


def short(commit: str) -> str:
    is_full_hash = len(commit) in (40, 64) and commit.isalnum()
    return commit[:10] if is_full_hash else commit
