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
    spare, size_mib = _reserve_file(folder)
    try:
        write()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        os.ftruncate(spare, 0)
        write()
    finally:
        with suppress(OSError):  # as much as there is, before a log takes it
            for mib in range(os.fstat(spare).st_size >> 20, size_mib):
                os.posix_fallocate(spare, mib << 20, 1 << 20)


@cache
def _reserve_file(folder: Path) -> tuple[int, int]:
    """It has no name, so not even a kill leaves it behind. It must not fill a disk by itself."""
    file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (held until the process ends)
    atexit.register(file.close)
    return file.fileno(), min(RESERVE_MIB, (shutil.disk_usage(folder).free >> 20) // 4)
