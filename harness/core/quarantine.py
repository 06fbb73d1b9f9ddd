"""quarantine.toml: failures that are known, and that for a while do not fail a run."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal

import msgspec

from harness.core.errors import InputError, suggest
from harness.core.files import convert, in_any_case, read_toml
from harness.core.ids import covers
from harness.core.records import CATEGORIES, Diagnosis

FILE_NAME = "quarantine.toml"


class QuarantineEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    test: str  # a pytest id, a launch's id or a file
    runners: list[str]
    reason: str
    link: str
    expires: date  # its last day, in UTC
    category: str | None = None
    fingerprint: str | None = None

    def __post_init__(self) -> None:
        for name in ("test", "runners", "reason"):
            if not (value := getattr(self, name)) or not "".join(value).strip():
                raise InputError(f"an entry's `{name}` is empty")
        if not self.link.startswith(("https://", "http://")):
            raise InputError(f"`link` must be a web address, not {self.link!r}")
        if self.category is not None and self.category not in CATEGORIES:
            hint = suggest(self.category, CATEGORIES)
            raise InputError(f"no category is named {self.category!r}; {hint}")
        if self.fingerprint is not None and not self.fingerprint.isalnum():
            raise InputError(f"{self.fingerprint!r} is no fingerprint; copy it from the failure")

    def check_runners(self, known: Collection[str]) -> None:
        for name in sorted(set(self.runners) - set(known)):
            raise InputError(f"{FILE_NAME}: no runner is named {name}; {suggest(name, known)}")

    @property
    def has_expired(self) -> bool:
        return self.expires < datetime.now(UTC).date()

    @property
    def cause(self) -> str:
        """Empty for an entry of format 1, which had no way to name a cause."""
        return " ".join(filter(None, (self.category, self.fingerprint)))

    def names(self, diagnosis: Diagnosis) -> bool:
        is_category = self.category in (None, diagnosis.category)
        is_fingerprint = self.fingerprint in (None, diagnosis.fingerprint)
        return bool(self.cause) and is_category and is_fingerprint

    def __str__(self) -> str:
        if self.has_expired:
            return f"quarantine expired on {self.expires}: {self.reason} ({self.link})"
        return f"quarantined until {self.expires}: {self.reason} ({self.link})"


class _QuarantineFile(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1, 2] = 1
    quarantine: list[QuarantineEntry] = []

    def __post_init__(self) -> None:
        for entry in self.quarantine:
            if self.format > 1 and not entry.cause:
                raise InputError(f"the entry for {entry.test} needs a `category` or `fingerprint`")


@dataclass(frozen=True)
class Ruling:
    excuse: str | None = None  # the entry in force
    notes: list[str] = field(default_factory=list)  # why the test's entries do not apply


@dataclass(frozen=True)
class Quarantine:
    entries: list[QuarantineEntry]

    @classmethod
    def of_project(cls, root: Path) -> "Quarantine":
        path = in_any_case(root / FILE_NAME)
        if not path.exists():
            return cls([])
        return cls(convert(read_toml(path), _QuarantineFile, path).quarantine)

    def entries_for(self, test: str, runner: str, launch: str | None) -> list[QuarantineEntry]:
        return [e for e in self.entries if runner in e.runners and covers(e.test, test, launch)]

    def rule_on(
        self, test: str, runner: str, launch: str | None, failure: Diagnosis | None
    ) -> Ruling:
        """If the test did not fail, `excuse` is an entry that would have covered a failure."""
        entries = self.entries_for(test, runner, launch)
        in_force = [e for e in entries if not e.has_expired and (not failure or e.names(failure))]
        if in_force:
            return Ruling(str(max(in_force, key=lambda entry: entry.expires)))
        if not failure:
            return Ruling()
        return Ruling(notes=[_why_not(entry, failure) for entry in entries])


def _why_not(entry: QuarantineEntry, failure: Diagnosis) -> str:
    if entry.has_expired:
        return str(entry)
    if entry.cause:
        found = f"{failure.category} {failure.fingerprint}"
        return f"not excused: its quarantine is for {entry.cause}, and this is {found}"
    line = f'category = "{failure.category}"'
    if failure.category == "unknown":  # this category covers many causes
        line = f'fingerprint = "{failure.fingerprint}"'
    return (
        f"not excused: the entry for {entry.test} in {FILE_NAME} names no cause. "
        f'If this failure is its "{entry.reason}", add this line to it: {line}'
    )
