"""File locks that end with their last holder, and that can be passed to a child process.

flock belongs to the open file, not to a process id, so it holds across containers. A lock is
released by closing it, never by unlocking, which would also take it from the child.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

_held: set["Lock"] = set()


class Lock:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        _held.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def sign(self, note: str) -> None:
        """Leave a note in the file for whoever finds it locked."""
        os.ftruncate(self.fd, 0)
        os.pwrite(self.fd, note.encode(), 0)

    def release(self) -> None:
        if self in _held:
            _held.remove(self)
            os.close(self.fd)


def try_lock(path: Path) -> Lock | None:
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    with suppress(PermissionError):  # another user's file, which they have opened up already
        os.fchmod(fd, 0o666)
    return _try_flock(fd)


def try_lock_folder(folder: Path) -> Lock | None:
    return _try_flock(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


def lock_folder(folder: Path) -> Lock:
    """Waits until the folder is free."""
    lock = Lock(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    try:
        fcntl.flock(lock.fd, fcntl.LOCK_EX)
    except BaseException:
        lock.release()
        raise
    return lock


def _try_flock(fd: int) -> Lock | None:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return Lock(fd)


def _drop_inherited_locks() -> None:
    for lock in list(_held):
        lock.release()


# A test that forks must not keep GPUs leased after the harness is gone.
os.register_at_fork(after_in_child=_drop_inherited_locks)
