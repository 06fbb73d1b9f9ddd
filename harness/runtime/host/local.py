"""Process trees on this machine, each under a supervisor."""

import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from harness.core import secrets
from harness.core.errors import HostUnusableError
from harness.core.locks import Lock
from harness.runtime.host.signals import ChildProcess, Pidfd, signal_if

# Any command may be a server, and one that is killed in mid-exit frees its memory more slowly.
GRACE_S = 30.0
# A killed process stays until the driver has taken its memory back, which can take minutes.
KILL_TIMEOUT_S = 300.0
POLL_INTERVAL_S = 0.05
# Marks a tree's processes, so that they can be found if its supervisor is killed.
_MARK_VARIABLE = "MOE_HARNESS_TREE"


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str]  # the whole environment
    log: Path
    reads_stdin: bool = False  # ours, unless that is a terminal
    cwd: Path | None = None
    stop_signal: int = signal.SIGTERM
    cue: str | None = None  # it starts once every other command has printed this


class ProcessTree:
    """Commands and all their descendants, from entering the context until leaving it.

    `locks` stay held until the last of them is gone, even if this process is killed.
    Files that they made and that match a pattern in `shared_memory` are removed after them,
    and so is the `scratch` folder.
    """

    def __init__(
        self,
        commands: Sequence[Command],
        locks: Sequence[Lock] = (),
        shared_memory: Sequence[str] = (),
        scratch: Path | None = None,
        grace_s: float | None = None,
    ) -> None:
        self.commands, self._grace_s = commands, grace_s or GRACE_S
        self.command_pids: set[int] = set()  # as of the last `exit_codes()`
        self._locks, self._shared_memory, self._scratch = locks, shared_memory, scratch
        self._exit_codes: dict[int, int] = {}
        self._reading, self._mark = threading.Lock(), uuid.uuid4().hex

    def __enter__(self) -> Self:
        for command in self.commands:
            secrets.learn(command.env)
            secrets.learn_arguments(command.argv)
        wants_stdin = any(command.reads_stdin for command in self.commands) and not os.isatty(0)
        stdin, inherited = subprocess.DEVNULL, [lock.fd for lock in self._locks]
        if wants_stdin:
            stdin = os.dup(0)
            inherited.append(stdin)
        job = {
            "stdin": stdin,
            "parent": os.getpid(),
            "grace_s": self._grace_s,
            "secrets": secrets.known_values(),
            "shared_memory": self._shared_memory,
            "scratch": self._scratch and str(self._scratch),
            "commands": [
                {
                    "argv": list(command.argv),
                    "env": {**command.env, _MARK_VARIABLE: self._mark},
                    "log": str(command.log),
                    "cwd": command.cwd and str(command.cwd),
                    "stop_signal": command.stop_signal,
                    "cue": command.cue,
                }
                for command in self.commands
            ],
        }
        supervisor = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("supervisor.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=inherited,
            start_new_session=True,
        )
        if wants_stdin:
            os.close(stdin)
        assert supervisor.stdin
        assert supervisor.stdout
        self._supervisor, self._events = ChildProcess(supervisor), supervisor.stdout
        os.set_blocking(self._events.fileno(), False)
        with suppress(BrokenPipeError), supervisor.stdin as pipe:  # exit_codes() will tell
            pipe.write(json.dumps(job).encode())
        return self

    def __exit__(self, *exception: object) -> None:
        deadline = time.monotonic() + self._grace_s + KILL_TIMEOUT_S
        self.terminate()
        try:
            with self._events:
                self._supervisor.wait(deadline - time.monotonic())
            self._kill_survivors(deadline)
        except (KeyboardInterrupt, SystemExit):  # whoever signals now will not wait
            self.kill()
            raise
        finally:
            self._supervisor.release()

    def terminate(self) -> None:
        """Ask every process to end. Does not wait."""
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        """End every process now, without a grace period. Does not wait."""
        self._signal(signal.SIGUSR1)

    def wait(
        self, timeout_s: float = math.inf, on_tick: Callable[[], object] = lambda: None
    ) -> int | None:
        """The exit code of the first command to exit, or None if none does in time.

        `on_tick` is called several times a second meanwhile, and may raise to end the wait.
        """
        deadline = time.monotonic() + timeout_s
        while not (codes := self.exit_codes()):
            if time.monotonic() > deadline:
                return None
            on_tick()
            time.sleep(POLL_INTERVAL_S)
        return next(iter(codes.values()))

    def exit_codes(self) -> dict[int, int]:
        """The code of each command that has exited, by index. Negative for a signal."""
        supervisor_code = self._supervisor.exit_code()
        with self._reading:
            events = b""
            if not self._events.closed:
                events = self._events.read() or b""
            for event in map(json.loads, events.splitlines()):
                if "pid" in event:
                    self.command_pids.add(event["pid"])
                else:
                    self._exit_codes[event["index"]] = event["code"]
        if supervisor_code is not None:  # the commands die with it
            return dict.fromkeys(range(len(self.commands)), supervisor_code or 1) | self._exit_codes
        return dict(self._exit_codes)

    def processes(self) -> list[psutil.Process]:
        """The living processes that are ours."""
        found, supervisor_code = [], self._supervisor.exit_code()
        if supervisor_code is None:
            with suppress(psutil.NoSuchProcess):
                found = psutil.Process(self._supervisor.pid).children(recursive=True)
        elif supervisor_code:  # it did not get to clear up
            for pid in psutil.pids():
                with suppress(OSError, psutil.Error), Pidfd(pid) as process:
                    if self._is_orphan(process):
                        found.append(psutil.Process(pid))
        return [process for process in found if is_alive(process)]

    def listens_on(self, port: int) -> bool:
        return any(port in listening_ports(process) for process in self.processes())

    def _signal(self, number: int) -> None:
        self._supervisor.send(number)
        self._supervisor.send(signal.SIGCONT)  # in case someone has stopped it

    def _kill_survivors(self, deadline: float) -> None:
        """There are none, unless the supervisor was killed or a process is stuck in the kernel."""
        while survivors := self.processes():
            if time.monotonic() > deadline:
                pids = ", ".join(str(process.pid) for process in survivors)
                raise HostUnusableError(f"pid {pids} survived SIGKILL for {KILL_TIMEOUT_S:g} s")
            for process in survivors:
                signal_if(self._is_orphan, process.pid, signal.SIGKILL)
            time.sleep(POLL_INTERVAL_S)

    def _is_orphan(self, process: Pidfd) -> bool:
        """A process can leave our session, and one that sets its title overwrites the mark."""
        # Once the supervisor is reaped, another session can be given its id.
        if process.session_id() == self._supervisor.pid and self._supervisor.is_held:
            return True
        return f"{_MARK_VARIABLE}={self._mark}".encode() in process.read("environ").split(b"\0")


def listening_ports(process: psutil.Process) -> set[int]:
    with suppress(psutil.Error):
        connections = process.net_connections("tcp")
        return {each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN}
    return set()


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
