"""Send a signal to a process of ours, and never to one that has since taken over its id.

A direct child is safe to signal by id for as long as we have not reaped it. Any other process is
opened first, and then both identified and signalled through that file descriptor.
"""

import ctypes
import functools
import os
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

# The same on x86-64 and ARM. Some builds of Python lack `signal.pidfd_send_signal`.
_SYS_PIDFD_SEND_SIGNAL = 424

_syscall = ctypes.CDLL(None).syscall


class Pidfd:
    """An open /proc/PID, which Linux ties to one process and not to its id.

    Unlike the result of pidfd_open, it can be read through, and every kernel has it.
    Reading raises OSError once the process has been reaped.
    """

    def __init__(self, pid: int) -> None:
        if pid <= 1:  # to kill(2), these are groups, every process, or init
            raise ProcessLookupError(f"pid {pid} is never ours")
        self.pid, self._fd = pid, os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._fd)

    def read(self, name: str) -> bytes:
        with os.fdopen(os.open(name, os.O_RDONLY, dir_fd=self._fd), "rb") as file:
            return file.read()

    def parent_pid(self) -> int:
        return self._stat_field(1)

    def session_id(self) -> int:
        return self._stat_field(3)

    def is_our_descendant(self) -> bool:
        """It may miss one whose ancestor ends during the check, but it accepts no other."""
        process: Pidfd = self
        with ExitStack() as ancestors:
            while (pid := process.parent_pid()) != os.getpid():
                if pid <= 1:
                    return False
                parent = ancestors.enter_context(Pidfd(pid))
                # Had the parent ended and its id been reused, the child would have a new parent.
                if process.parent_pid() != pid:
                    return False
                process = parent
        return True

    def send(self, number: int) -> bool:
        """Whether it was sent."""
        if _has_pidfd_signals():
            return _pidfd_send_signal(self._fd, number)
        # Without that call, the id is unprotected only between the next two lines.
        self.read("stat")
        os.kill(self.pid, number)
        return True

    def _stat_field(self, index: int) -> int:
        """Counted from the state, which follows a name that may hold spaces."""
        return int(self.read("stat").rpartition(b")")[2].split()[index])


def signal_if(is_ours: Callable[[Pidfd], bool], pid: int, number: int) -> bool:
    """Whether it was sent. The pid is only a hint: `is_ours` judges whoever has it now."""
    with suppress(OSError), Pidfd(pid) as process:
        return is_ours(process) and process.send(number)
    return False


def signal_child(pid: int, number: int) -> None:
    """Does nothing unless it is our direct child. No other thread may reap it meanwhile."""
    if pid > 1:
        with suppress(OSError):
            _peek_at_child(pid)
            os.kill(pid, number)


class ChildProcess:
    """A direct child that is not reaped before `release`, for use from several threads.

    Until then Linux gives its id to no other process, session or group, even after it has exited.
    """

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.pid, self.is_held = process.pid, True
        self._process, self._lock = process, threading.RLock()

    def exit_code(self) -> int | None:
        """Negative for a signal, and None while it runs."""
        with self._lock:
            if self.is_held:
                try:
                    return _peek_at_child(self.pid)
                except ChildProcessError:  # other code has reaped it, or SIGCHLD is ignored
                    self.is_held = False
            return self._process.poll()

    def wait(self, timeout_s: float) -> None:
        deadline, pause_s = time.monotonic() + timeout_s, 0.001
        while self.exit_code() is None and time.monotonic() < deadline:
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 0.02)

    def send(self, number: int) -> None:
        with self._lock:
            if self.exit_code() is None:
                signal_child(self.pid, number)

    def release(self) -> None:
        with self._lock:
            self.is_held = False
            self._process.poll()


def _peek_at_child(pid: int) -> int | None:
    """Its exit code, without reaping it. Raises ChildProcessError if it is not our child."""
    status = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if status is None:
        return None
    return status.si_status if status.si_code == os.CLD_EXITED else -status.si_status


@functools.cache
def _has_pidfd_signals() -> bool:
    """Linux has them from 5.1 on, but gVisor or a seccomp profile may refuse them."""
    fd = os.open("/proc/self", os.O_RDONLY | os.O_DIRECTORY)
    try:
        return _pidfd_send_signal(fd, 0)
    finally:
        os.close(fd)


def _pidfd_send_signal(fd: int, number: int) -> bool:
    arguments = map(ctypes.c_long, (_SYS_PIDFD_SEND_SIGNAL, fd, number, 0, 0))
    return bool(_syscall(*arguments) == 0)
