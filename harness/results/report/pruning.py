"""Delete old evidence. Only an attempt's own folder is ever touched."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.core.attempt_folders import ATTEMPT_FILE, EP_FILE
from harness.core.errors import InputError
from harness.core.files import MAX_RECORD_MIB, read_json
from harness.core.outputs import delete_folder
from harness.core.ownership import MARKER_FILE, Kind, is_ours
from harness.results.history.records import DAY_S

_UNKNOWN = "unknown"
_UNFINISHED = ("starting", "serving", _UNKNOWN)


@dataclass(frozen=True)
class PrunableAttempt:
    folder: Path
    size_bytes: int
    age_s: float  # since anything in it was written
    state: str

    @property
    def may_be_in_use(self) -> bool:
        """A killed run also looks unfinished, so a day without a write counts as ended."""
        return self.state in _UNFINISHED and self.age_s < DAY_S


def find_evidence(root: Path, now: float) -> Iterator[PrunableAttempt]:
    if not root.is_dir():
        raise InputError(f"{root}: no such folder")
    for parent, children, _ in os.walk(root):  # which follows no link
        folder = Path(parent)
        if re.fullmatch(r"attempt-\d+", folder.name) and is_ours(folder, Kind.FOLDER):
            children.clear()
            with suppress(FileNotFoundError):  # a live run is renaming a file in it
                yield _measure(folder, now)


def choose_to_delete(
    found: Sequence[PrunableAttempt], max_age_s: float, max_bytes: float | None
) -> list[PrunableAttempt]:
    """All that are too old, then more until the rest fits: clean ones first, and oldest first."""
    idle = [each for each in found if not each.may_be_in_use]
    idle.sort(key=lambda each: (each.age_s <= max_age_s, each.state != "stopped", -each.age_s))
    chosen, left_bytes = [], sum(each.size_bytes for each in found)
    for each in idle:
        if each.age_s > max_age_s or (max_bytes is not None and left_bytes > max_bytes):
            chosen.append(each)
            left_bytes -= each.size_bytes
    return chosen


def delete(evidence: PrunableAttempt, root: Path) -> None:
    delete_folder(evidence.folder)
    with suppress(OSError):  # the first parent that is not empty
        for parent in evidence.folder.relative_to(root).parents[:-1]:
            (root / parent).rmdir()


def _measure(folder: Path, now: float) -> PrunableAttempt:
    paths = [Path(at, file) for at, _, files in os.walk(folder) for file in files]
    stats = [path.lstat() for path in paths if path.name != MARKER_FILE] or [folder.stat()]
    age_s = now - max(stat.st_mtime for stat in stats)
    return PrunableAttempt(folder, sum(stat.st_size for stat in stats), age_s, _state(folder))


def _state(folder: Path) -> str:
    with suppress(InputError):
        return str(read_json(folder / ATTEMPT_FILE).get("state"))
    with suppress(InputError):  # `ep` writes its record last
        is_clean = read_json(folder / EP_FILE, MAX_RECORD_MIB).get("outcome") == "passed"
        return "stopped" if is_clean else "failed"
    return _UNKNOWN
