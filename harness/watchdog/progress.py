"""Signs of real progress. A busy CPU or GPU is none: a rank that waits in a collective spins."""

import mmap
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil

from harness.engines.log_lines import BATCH_LINE
from harness.watchdog.roster import Member, stat_fields

MIN_IO_BYTES = 1 << 20
MIN_PAGE_FAULTS = 256  # in one sample: a mebibyte of fresh memory

_COMPILERS = re.compile(
    r"nvcc|cicc|ptxas.*|cudafe\+\+|nvlink|fatbinary|cc1\w*|.*g(cc|\+\+).*|c\+\+|clang.*|ld(\.\w+)?|as"
    r"|ninja|make|cmake|rustc"
)
# A stuck server goes on printing these.
_CHATTER = re.compile(
    rb'"GET /|"POST [^"]*" [45]|Health check failed|[Ww]atchdog (timeout|caught)|Pyspy|py-spy'
    rb"|\[W\d{4} |\b([Ss]till waiting|[Ww]aiting (for|on)|[Rr]etrying|[Hh]eartbeat)\b"
)
_BATCH_OR_PROGRESS_BAR = re.compile(BATCH_LINE.encode() + rb"|\d%\|")


def shows_progress(output: bytes, is_serving: bool) -> bool:
    if is_serving:  # it can be asked for a token, so other lines need not be taken on trust
        return _BATCH_OR_PROGRESS_BAR.search(output) is not None
    return any(line.strip() and not _CHATTER.search(line) for line in output.splitlines())


class _Usage(NamedTuple):
    io_bytes: int
    page_faults: int
    cpu_ticks: int


class WorkMeter:
    """Sees the work that prints nothing: reading weights, filling memory and compiling."""

    def __init__(self) -> None:
        self._last: dict[Member, _Usage] = {}
        self._io_bytes = 0

    def saw_work(self, members: Iterable[Member]) -> bool:
        """Since the previous call."""
        last, self._last, is_working = self._last, {}, False
        for member in members:
            with suppress(psutil.Error, OSError):
                now = self._last[member] = _usage(psutil.Process(member.pid))
                before = last.get(member, now)
                self._io_bytes += now.io_bytes - before.io_bytes
                is_working |= now.page_faults - before.page_faults >= MIN_PAGE_FAULTS
                is_compiler = _COMPILERS.fullmatch(member.name) is not None
                is_working |= is_compiler and (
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
