"""Find the evidence of the launches that were under way when a run ended.

A result learns its attempt with its verdict, and these never got one.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from harness.core.attempt_folders import ATTEMPT_FILE, USAGE_FILE, folder_of_launch
from harness.core.errors import InputError
from harness.core.files import read_record
from harness.core.records import Attempt, Result
from harness.core.usage import Usage

Record = TypeVar("Record", Attempt, Usage)

# Only a kill leaves an attempt in these states.
KILLED = ("starting", "serving")
# Once a run is over, an interrupted attempt in its folder may be a later command's.
CANCELLED = (*KILLED, "interrupted")


def link_unfinished(
    results: Iterable[Result], out: Path, since: str, states: tuple[str, ...]
) -> None:
    """Give each launch's first unfinished test the latest attempt that is in one of `states`."""
    firsts: dict[str, Result] = {}
    for result in results:
        if result.incomplete == "unfinished":
            firsts.setdefault(result.launch or result.id, result)
    for launch, result in firsts.items():
        attempts = [
            (attempt.started_at, folder)
            for folder, attempt in _records(out, launch, f"*/{ATTEMPT_FILE}", Attempt)
            if attempt.started_at >= since and attempt.state in states
        ]
        # SGLang's files and the `ep` fixture hold their leases in folders that have no server.
        leases = [
            (usage.began_at, folder)
            for folder, usage in _records(out, launch, f"**/{USAGE_FILE}", Usage)
            if usage.began_at >= since and not usage.is_released
        ]
        latest = [max(found)[1] for found in (attempts, leases) if found]
        if latest:
            result.attempt = latest[0]
            result.leases = list(dict.fromkeys([*result.leases, *latest]))


def _records(
    out: Path, launch: str, pattern: str, shape: type[Record]
) -> Iterator[tuple[str, Record]]:
    """With their folders, as a run names them."""
    parent, files = folder_of_launch(out, launch), []
    with suppress(OSError, ValueError):  # the id comes from a file, and may be no path
        if parent.is_relative_to(out) and ".." not in parent.relative_to(out).parts:
            files = list(parent.glob(pattern))
    for file in files:
        with suppress(InputError):  # damaged evidence must not keep the results from being read
            yield file.parent.relative_to(out).as_posix(), read_record(file, shape)
