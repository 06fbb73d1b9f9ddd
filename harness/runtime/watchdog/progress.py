"""Silent work. A busy CPU or GPU is no sign of it: a rank that waits in a collective spins."""

import mmap
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil

from harness.runtime.watchdog.roster import Member, stat_fields

MIN_IO_BYTES = 1 << 20
MIN_PAGE_FAULTS = 256  # in one sample: a mebibyte of fresh memory

_COMPILERS = re.compile(
    r"nvcc|cicc|ptxas.*|cudafe\+\+|nvlink|fatbinary|cc1\w*|.*g(cc|\+\+).*|c\+\+|clang.*|ld(\.\w+)?|as"
    r"|ninja|make|cmake|rustc"
)


def is_compiler(member: Member) -> bool:
    return _COMPILERS.fullmatch(member.name) is not None


class _Usage(NamedTuple):
    io_bytes: int
    page_faults: int
    cpu_ticks: int


class WorkMeter:
    """Sees the work that prints nothing: reading, filling memory, compiling, a new command."""

    def __init__(self) -> None:
        self._last: dict[Member, _Usage] = {}
        self._io_bytes = 0
        self._commands: set[int] = set()  # all that the job has run

    def saw_work(self, members: Iterable[Member]) -> bool:
        """Since the previous call."""
        last, self._last, is_working = self._last, {}, False
        for member in members:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(member.pid)
                now = self._last[member] = _usage(process)
                if member not in last and member.name != "sleep":  # the next step of a script
                    command = hash(tuple(process.cmdline()))
                    is_working |= command not in self._commands
                    self._commands.add(command)
                before = last.get(member, now)
                self._io_bytes += now.io_bytes - before.io_bytes
                is_working |= now.page_faults - before.page_faults >= MIN_PAGE_FAULTS
                is_working |= is_compiler(member) and (
                    member not in last or now.cpu_ticks > before.cpu_ticks
                )
                is_working |= member.state == psutil.STATUS_TRACING_STOP  # under a debugger
        if self._io_bytes >= MIN_IO_BYTES:
            self._io_bytes, is_working = 0, True
        return is_working


def _usage(process: psutil.Process) -> _Usage:
    fields = stat_fields(process.pid)
    minor_faults, major_faults, user_ticks = int(fields[7]), int(fields[9]), int(fields[11])
    # Weights that are mapped, not read, show only as major faults.
    io_bytes = major_faults * mmap.PAGESIZE
    with suppress(psutil.AccessDenied, AttributeError):  # some kernels do not count I/O
        io = process.io_counters()
        io_bytes += io.read_chars + io.read_bytes + io.write_bytes
    return _Usage(io_bytes, minor_faults, user_ticks)
