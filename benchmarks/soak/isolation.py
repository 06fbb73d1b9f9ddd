"""Run one trial in namespaces of its own, and end it if it takes too much memory."""

import re
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from harness.runtime.host.signals import signal_if

GIB = 1 << 30
SAMPLE_INTERVAL_S = 0.1

# If the soak is killed, so is unshare, and with it every process of the namespace.
_UNSHARE = [
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
]


@dataclass
class IsolatedRun:
    output: bytes = b""
    peak_gib: float = 0
    over_the_cap: str | None = None  # what was running then


def run_isolated(argv: Sequence[object], cap_gib: float) -> IsolatedRun:
    """Returns once no process of the namespace is left."""
    run = IsolatedRun()
    with subprocess.Popen([*_UNSHARE, *argv], stdout=subprocess.PIPE) as unshare:
        try:
            while unshare.returncode is None:
                _enforce_cap(unshare.pid, cap_gib, run)
                with suppress(subprocess.TimeoutExpired):
                    run.output = unshare.communicate(timeout=SAMPLE_INTERVAL_S)[0]
        finally:
            unshare.kill()
    if unshare.returncode and not run.over_the_cap:
        raise subprocess.CalledProcessError(unshare.returncode, unshare.args)
    return run


def _enforce_cap(unshare: int, cap_gib: float, run: IsolatedRun) -> None:
    usage = {}
    for process in psutil.Process(unshare).children(recursive=True):
        with suppress(OSError, psutil.Error):
            usage[process.pid] = (_memory_gib(process.pid), process.name())
    total_gib = sum(gib for gib, _ in usage.values())
    run.peak_gib = max(run.peak_gib, total_gib)
    if total_gib <= cap_gib:
        return
    # Linux ends a pid namespace with its first process, and unshare waits for that.
    for pid in usage:
        signal_if(lambda process: process.parent_pid() == unshare, pid, signal.SIGKILL)
    largest = ", ".join(f"{name} {gib:.2f}" for gib, name in sorted(usage.values())[::-1][:5])
    run.over_the_cap = run.over_the_cap or (
        f"{len(usage)} processes held {total_gib:.2f} GiB, of {cap_gib:g} allowed: {largest}"
    )


def _memory_gib(pid: int) -> float:
    """What Linux cannot drop. A shared page counts once for each process that maps it."""
    status = Path(f"/proc/{pid}/status").read_bytes()
    sizes_kib = re.findall(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", status, re.MULTILINE)
    return sum(map(int, sizes_kib)) * 1024 / GIB
