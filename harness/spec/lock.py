"""runners/NAME.lock.toml: the fractions that `tune` measured on one type of machine."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec

from harness.spec.errors import InputError
from harness.spec.files import convert, in_any_case, read_toml, write_atomically

FORMAT = 1

_HEADER = f"# Written by `moe-harness tune`. To drop an entry, delete it.\nformat = {FORMAT}\n"


class Basis(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a measurement depends on. None stands for what cannot be known here."""

    model: str
    config: str | None = None  # a digest of its sizes
    flags: list[str]  # and variables
    engine: str | None = None
    gpu: str
    gpu_gib: int | None = None

    def changes_since(self, then: "Basis") -> list[str]:
        changes = []
        for name in self.__struct_fields__:
            old, new = getattr(then, name), getattr(self, name)
            if name == "flags" and (differing := sorted(set(old) ^ set(new))):
                changes += [f"{'added' if f in new else 'dropped'} {f}" for f in differing]
            elif name != "flags" and None not in (old, new) and old != new:
                changes += [f"{name} was {old} and is {new}"]
        return changes


class Measurement(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    at: str
    headroom_gib: float
    margin_gib: float
    kv_tokens: int | None = None
    starts: list[str]


class LockEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    fraction: Annotated[float, msgspec.Meta(gt=0, le=1)]
    basis: Basis
    measured: Measurement


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    launch: dict[str, dict[str, Any]] = {}


def lock_file(root: Path, runner: str) -> Path:
    return in_any_case(root / "runners" / f"{runner}.lock.toml")


def read_lock(path: Path) -> dict[str, LockEntry]:
    """By launch id."""
    if not path.exists() or not (data := read_toml(path)):
        return {}
    if (found := data.get("format", FORMAT)) != FORMAT:
        raise InputError(f"{path}: its format is {found!r}, and this moe-harness reads {FORMAT}")
    tables = convert(data, _File, path).launch
    return {id: convert(table, LockEntry, f"{path}: {id}") for id, table in tables.items()}


def update_lock(path: Path, launch_id: str, entry: LockEntry) -> None:
    path.parent.mkdir(exist_ok=True)
    with _one_writer(path.parent):
        entries = read_lock(path) | {launch_id: entry}
        tables = (_table(id, msgspec.to_builtins(entries[id])) for id in sorted(entries))
        write_atomically(path.resolve(), "\n".join([_HEADER, *tables]).encode())


@contextmanager
def _one_writer(folder: Path) -> Iterator[None]:
    """Small launches are tuned side by side. The file is replaced, so its folder is locked."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _table(launch_id: str, entry: Mapping[str, Any]) -> str:
    return "\n".join([f"[launch.{_value(launch_id)}]", *_assignments(entry), ""])


def _assignments(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _assignments(value, f"{key}.")
        elif value is not None:
            yield f"{prefix}{key} = {_value(value)}"


def _value(value: object) -> str:
    # JSON is TOML here but for DEL, and gives a list a line for each item, as a review wants.
    return json.dumps(value, indent=4, ensure_ascii=False).replace("\x7f", r"\u007f")
