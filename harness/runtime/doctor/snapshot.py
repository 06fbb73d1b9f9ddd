"""What is known about each node at one moment: host.json."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from harness.core.attempt_folders import SNAPSHOT_FILE, writing_evidence_to
from harness.core.errors import InputError
from harness.core.files import read_record, read_toml
from harness.core.outputs import write_json
from harness.core.ownership import Kind
from harness.core.runner import Runner

Fact = bool | int | float | str


@dataclass(frozen=True)
class Unknown:
    """A fact that could not be read, unlike one that does not apply."""

    why: str


class Snapshot(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    node: str
    taken_at: str = ""
    facts: dict[str, Fact] = {}
    unknown: dict[str, str] = {}  # why, by a fact's name or its first part

    def get(self, name: str) -> Fact | Unknown | None:
        if name in self.facts:
            return self.facts[name]
        why = self.unknown.get(name) or self.unknown.get(name.partition(".")[0])
        return Unknown(why) if why else None

    def show(self, name: str) -> str:
        value = self.get(name)
        if value is None:
            return "none"
        if isinstance(value, Unknown):
            return f"unknown ({value.why})"
        if isinstance(value, bool):
            return str(value).lower()
        return str(value)

    def names(self) -> list[str]:
        return [*self.facts, *self.unknown]

    def items_of(self, pattern: str) -> list[str]:
        """What the `*` of `gpu.*.name` may stand for."""
        head, _, tail = map(re.escape, pattern.partition("*"))
        return [m[1] for name in self.names() if (m := re.fullmatch(f"{head}(.+){tail}", name))]

    def held_to(self, runner: Runner) -> "Snapshot":
        keys = ("name", "gpus", "gpu_name", "idle_gib", "nodes")
        profile = {f"runner.{key}": getattr(runner, key) for key in keys}
        return msgspec.structs.replace(self, facts=self.facts | profile)

    def taken_for(self, traits: Collection[str]) -> "Snapshot":
        launch = {"launch.traits": " ".join(traits)}
        return msgspec.structs.replace(self, facts=self.facts | launch)

    def launch_traits(self) -> list[str] | None:
        """None if it was taken for no launch."""
        traits = self.facts.get("launch.traits")
        return None if traits is None else str(traits).split()


class _SnapshotFile(msgspec.Struct, kw_only=True):
    format: int = 1
    nodes: list[Snapshot]


def save_snapshots(path: Path, snapshots: Sequence[Snapshot]) -> None:
    with writing_evidence_to(path):
        write_json(path, _SnapshotFile(nodes=list(snapshots)), Kind.SNAPSHOTS)


def read_snapshots(path: Path) -> list[Snapshot]:
    """From a file, or from the evidence folder that holds one."""
    file = path
    if path.is_dir():
        file = path / SNAPSHOT_FILE
    if not (snapshots := read_record(file, _SnapshotFile).nodes):
        raise InputError(f"{file}: holds no node")
    return snapshots


def read_labelled(paths: Sequence[Path], beside: Sequence[Snapshot]) -> list[Snapshot]:
    """Two snapshots of one node are told apart by their files."""
    found = [(path, snapshot) for path in paths for snapshot in read_snapshots(path)]
    names = [snapshot.node for _, snapshot in found] + [snapshot.node for snapshot in beside]
    for path, snapshot in found:
        if names.count(snapshot.node) > 1:
            snapshot.node += f" ({path})"
    return [snapshot for _, snapshot in found]


@functools.cache
def catalogue() -> dict[str, dict[str, str]]:
    return read_toml(Path(__file__).with_name("facts.toml"))


def is_listed(name: str, group: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in catalogue()[group])
