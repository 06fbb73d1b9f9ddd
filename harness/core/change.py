"""One thing that differs between a run that passed and a later one."""

import re
from typing import Literal

import msgspec

Value = bool | int | float | str | None
ChangeKind = Literal["engine", "package", "driver", "host", "model", "flag", "variable", "memory"]

MAX_SHOWN = 60
# So that the end of a long path or list, where two often differ, is not what gets cut.
_SHARED_CHARACTERS = 12
_HASH = re.compile("[0-9a-f]{40}")


class Change(msgspec.Struct, kw_only=True):
    kind: ChangeKind
    name: str
    before: Value  # None: not set, or not installed
    after: Value
    unit: str = ""
    role: str | None = None  # of a disaggregated launch, or as in "server 2"
    note: str = ""
    launches: list[str] = []  # in which it was seen, if two whole runs were compared

    def __str__(self) -> str:
        before, after = _shortened(_shown(self.before), _shown(self.after))
        where = f" of {self.role}" if self.role else ""
        note = f" ({self.note})" if self.note else ""
        values = f"{before} -> {after} {self.unit}".rstrip()
        return f"{self.kind} {self.name}{where}: {values}{note}"


def _shown(value: Value) -> str:
    if value is None:
        return "none"
    if _HASH.fullmatch(str(value)):
        return str(value)[:10]
    return " ".join(str(value).split()) or '""'


def _shortened(before: str, after: str) -> list[str]:
    """Each from about where they begin to differ."""
    if max(len(before), len(after)) <= MAX_SHOWN:
        return [before, after]
    pairs = enumerate(zip(before, after, strict=False))
    shared = next((n for n, (a, b) in pairs if a != b), min(len(before), len(after)))
    start = max(shared - _SHARED_CHARACTERS, 0)
    return [_excerpt(before, start), _excerpt(after, start)]


def _excerpt(text: str, start: int) -> str:
    head, tail = "..." * (start > 0), "..." * (len(text) > start + MAX_SHOWN)
    return f"{head}{text[start : start + MAX_SHOWN]}{tail}"
