"""Have the harness start a test's servers, while the test still holds what looks like a child."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.suites.sglang.in_engine.commands import command_in
from harness.suites.sglang.in_engine.selection import replace_everywhere

SOCKET = "socket"
POLL_INTERVAL_S = 0.1
_KILL_COMMANDS = ("kill", "pkill", "killall")
# With any other option, such as a pipe for its output, the test needs a real child.
_PLAIN_OPTIONS = ("env", "cwd", "text", "bufsize", "start_new_session", "shell")
_AWAITS_READY = re.compile(r"popen_launch\w*_server")


def socket_address(folder_descriptor: int) -> str:
    """Short, however long the folder's path is."""
    return f"/proc/self/fd/{folder_descriptor}/{SOCKET}"


class Harness:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def ask(self, action: str, **facts: object) -> dict[str, Any]:
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(None)  # the file may have set a default
                connection.connect(socket_address(descriptor))
                connection.sendall(json.dumps({"action": action, **facts}).encode() + b"\n")
                with connection.makefile("rb") as replies:
                    reply: dict[str, Any] = json.loads(replies.readline())
        finally:
            os.close(descriptor)
        return reply


class TakenProcess:
    """Popen's interface. Its pid is the real launcher's, so a test can find the ranks under it."""

    stdin = stdout = stderr = None

    def __init__(self, harness: Harness, args: Any, number: int, pid: int) -> None:
        self.args, self.pid = args, pid
        self.returncode: int | None = None
        self._harness, self._number = harness, number

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        return subprocess.Popen

    def __enter__(self) -> "TakenProcess":
        return self

    def __exit__(self, *exception: object) -> None:
        self.wait()

    def poll(self) -> int | None:
        if self.returncode is None:
            self.returncode = self._harness.ask("poll", server=self._number)["exit_code"]
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        began = time.monotonic()
        while (code := self.poll()) is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(POLL_INTERVAL_S)
        return code

    def communicate(self, input: None = None, timeout: float | None = None) -> tuple[None, None]:
        self.wait(timeout)
        return None, None

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            reply = self._harness.ask("signal", server=self._number, signal=int(number))
            self.returncode = reply["exit_code"]

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def stop(self) -> None:
        """End its whole tree, and return once that is done."""
        code = self._harness.ask("stop", server=self._number)["exit_code"]
        if self.returncode is None:
            self.returncode = code


def _callers() -> list[str]:
    return [frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())]


def hand_over_servers(harness: Harness) -> None:
    taken: dict[int, TakenProcess] = {}
    real_popen = subprocess.Popen

    def divert(real: Callable[..., object]) -> Callable[..., object]:
        def kill_process_tree(parent_pid: int, *args: Any, **options: Any) -> object:
            includes_parent = options.get("include_parent", args[0] if args else True)
            if parent_pid in taken and includes_parent:
                taken[parent_pid].stop()
                return None
            if parent_pid in (None, os.getpid()):  # it takes them for its children
                for process in list(taken.values()):
                    process.stop()
            return real(parent_pid, *args, **options)

        return kill_process_tree

    class Popen(real_popen):  # type: ignore[misc, valid-type]
        def __new__(cls, args: Any = None, *others: Any, **options: Any) -> Any:
            reply: dict[str, Any] = {}
            argv, needs_a_shell = command_in(args, options.get("shell"))
            if not needs_a_shell and "sglang" in " ".join(argv):
                given = {name for name, value in options.items() if value}
                env = os.environ if options.get("env") is None else options["env"]
                reply = harness.ask(
                    "start",
                    argv=argv,
                    env={os.fsdecode(name): os.fsdecode(value) for name, value in env.items()},
                    cwd=str(Path(options.get("cwd") or ".").absolute()),
                    needs_a_child=cls is not Popen
                    or any(others)
                    or bool(given - {*_PLAIN_OPTIONS}),
                    awaits_ready=any(map(_AWAITS_READY.fullmatch, _callers())),
                )
            if "server" in reply:
                replace_everywhere("kill_process_tree", divert)
                taken[reply["pid"]] = TakenProcess(harness, args, reply["server"], reply["pid"])
                return taken[reply["pid"]]
            process = super().__new__(cls)
            process._harness_reply = reply
            return process

        def __init__(self, args: Any, *others: Any, **options: Any) -> None:
            reply = self._harness_reply
            if "error" in reply or "argv" in reply:
                options.pop("shell", None)
            if "error" in reply:  # as a server that has exited, which ends the test's wait
                super().__init__(["/bin/sh", "-c", "exit 1"], *others, **options)
                self.wait()
                return
            super().__init__(reply.get("argv", args), *others, **options)
            taken.pop(self.pid, None)  # the id of a server that has ended

    def tell_of_signals(event: str, args: tuple[Any, ...]) -> None:
        """The harness must not take the test's own doing for a fault."""
        if not taken:
            return
        if event in ("os.kill", "os.killpg") and args[1]:
            harness.ask("signalled", pid=abs(args[0]))
        elif event in ("subprocess.Popen", "os.system"):
            command = args[1] if event == "subprocess.Popen" else args[0]
            if any(word in str(command) for word in _KILL_COMMANDS):
                harness.ask("signalled", pid=0)

    subprocess.Popen = Popen  # type: ignore[misc]
    sys.addaudithook(tell_of_signals)
