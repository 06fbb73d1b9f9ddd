"""Disk space that is held back, so that a run's results can be saved after the disk has filled."""

import atexit
import errno
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

RESERVE_MIB = 16


def write_with_reserve(folder: Path, write: Callable[[], None]) -> None:
    reserve, size_mib = _reserve_file(folder)
    try:
        write()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        os.ftruncate(reserve, 0)
        write()
    finally:
        with suppress(OSError):  # refill the reserve, before a log takes the space
            for mib in range(os.fstat(reserve).st_size >> 20, size_mib):
                os.posix_fallocate(reserve, mib << 20, 1 << 20)


@cache
def _reserve_file(folder: Path) -> tuple[int, int]:
    """The file has no name, so a kill cannot leave it behind. It takes at most 1/4 of the space."""
    file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (held until the process ends)
    atexit.register(file.close)
    return file.fileno(), min(RESERVE_MIB, (shutil.disk_usage(folder).free >> 20) // 4)
