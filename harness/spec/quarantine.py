"""quarantine.toml: failures that are known, and that for a while do not fail a run."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal

import msgspec

from harness.spec.errors import InputError, suggest
from harness.spec.files import convert, in_any_case, read_toml
from harness.spec.ids import covers

FILE_NAME = "quarantine.toml"


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    test: str  # a pytest id, a launch's id or a file
    runners: list[str]
    reason: str
    link: str
    expires: date  # its last day, in UTC

    def __post_init__(self) -> None:
        for field in ("test", "runners", "reason"):
            if not (value := getattr(self, field)) or not "".join(value).strip():
                raise InputError(f"an entry's `{field}` is empty")
        if not self.link.startswith(("https://", "http://")):
            raise InputError(f"`link` must be a web address, not {self.link!r}")

    def check_runners(self, known: Collection[str]) -> None:
        for name in sorted(set(self.runners) - set(known)):
            raise InputError(f"{FILE_NAME}: no runner is named {name}; {suggest(name, known)}")

    @property
    def has_expired(self) -> bool:
        return self.expires < datetime.now(UTC).date()

    def __str__(self) -> str:
        state = "quarantine expired on" if self.has_expired else "quarantined until"
        return f"{state} {self.expires}: {self.reason} ({self.link})"


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1] = 1
    quarantine: list[Entry] = []


@dataclass(frozen=True)
class Quarantine:
    entries: list[Entry]

    @classmethod
    def of_project(cls, root: Path) -> "Quarantine":
        path = in_any_case(root / FILE_NAME)
        return cls(convert(read_toml(path), _File, path).quarantine if path.exists() else [])

    def entry_for(self, test: str, runner: str, launch: str | None = None) -> Entry | None:
        matching = (e for e in self.entries if runner in e.runners and covers(e.test, test, launch))
        return max(matching, key=lambda entry: entry.expires, default=None)
