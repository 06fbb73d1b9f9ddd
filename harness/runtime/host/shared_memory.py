"""The shared memory that a job makes, which a kill leaves behind."""

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil


class SharedMemory:
    """Linux does not record who made a file. So it counts as the job's if it is newer than the job,
    the job has mapped it, and nobody uses it once the job has ended."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._files: set[str] = set()
        self._older = {str(file) for file in Path("/dev/shm").glob("*")}

    def take_note(self) -> None:
        """Remember the files that this process's descendants have mapped."""
        if not self._patterns:
            return
        for process in psutil.Process().children(recursive=True):
            mapped = _mapped_by(process.pid)
            self._files.update(f for p in self._patterns for f in fnmatch.filter(mapped, p))

    def remove(self) -> None:
        left = {file for file in self._files - self._older if Path(file).exists()}
        if not left:
            return
        for file in left - _in_use(psutil.pids()):
            with suppress(OSError):
                if Path(file).stat().st_uid == os.geteuid():
                    Path(file).unlink()


def _mapped_by(pid: int) -> list[str]:
    with suppress(OSError):
        maps = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
        return re.findall(r" (/dev/shm/\S+)$", maps, re.MULTILINE)
    return []


def _in_use(pids: Iterable[int]) -> set[str]:
    files = set()
    for pid in pids:
        files.update(_mapped_by(pid))
        with suppress(OSError):
            files.update(map(os.path.realpath, Path(f"/proc/{pid}/fd").iterdir()))
    return files
