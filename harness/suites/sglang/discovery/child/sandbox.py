"""Keep a test file from reaching any process, the network, or a file that is not its own."""

import builtins
import ctypes
import io
import os
import resource
import signal
import struct
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from harness.suites.sglang.discovery.child.recorder import TraceRecorder
from harness.suites.sglang.discovery.child.stubs import Stub

MAX_MEMORY_BYTES = 4 << 30
MAX_FILE_BYTES = 256 << 20

_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 22, 38
_SECCOMP_MODE_FILTER = 2
_LOAD_NUMBER, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06  # BPF instructions
_ALLOW, _FAIL_WITH_EPERM = 0x7FFF0000, 0x00050001
# kill, tkill, tgkill, rt_sigqueueinfo, rt_tgsigqueueinfo, pidfd_send_signal, ptrace,
# execve, execveat and socket.
_DENIED_SYSCALLS = {
    "x86_64": (62, 200, 234, 129, 297, 424, 101, 59, 322, 41),
    "aarch64": (129, 130, 131, 138, 240, 424, 117, 221, 281, 198),
}
_DENIED_EVENTS = (
    *("socket.", "subprocess.", "ctypes.", "sqlite3.", "signal.pthread_kill", "resource."),
    *("os.kill", "os.system", "os.exec", "os.fork", "os.posix_spawn", "os.spawn"),
)
_CHANGES_FILES = (
    *("remove", "unlink", "rmdir", "mkdir", "rename", "replace"),
    *("chmod", "chown", "symlink", "link", "truncate", "utime"),
)
_EVENTS_THAT_CHANGE_FILES = {f"os.{name}" for name in _CHANGES_FILES}
_DEVICES = (os.devnull, "/dev/urandom")


def enter_sandbox(readable: Sequence[Path], recorder: TraceRecorder, cpu_s: int) -> None:
    """It may write only in the current folder, and read only there and in `readable`."""
    _restrict_process(cpu_s)
    files = _FileGuard(Path.cwd(), readable, recorder.note_read)
    files.divert_writes()
    # Their clean-up must seem to work, or the launches after it would not be reached.
    os.kill = os.killpg = signal.pidfd_send_signal = recorder.note_signal
    os.system = lambda command: 0

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event.startswith(_DENIED_EVENTS) or not files.allows(event, args):
            raise PermissionError(f"{event} is not allowed during discovery")

    sys.addaudithook(audit)


def _restrict_process(cpu_s: int) -> None:
    limits = {
        resource.RLIMIT_AS: MAX_MEMORY_BYTES,
        resource.RLIMIT_FSIZE: MAX_FILE_BYTES,
        resource.RLIMIT_CPU: cpu_s,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        hard = resource.getrlimit(kind)[1]
        if hard == resource.RLIM_INFINITY or limit < hard:
            resource.setrlimit(kind, (limit, limit))
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # Python does not audit every way to make these calls, so the kernel refuses them too.
    program = [(_LOAD_NUMBER, 0, 0, 0)]
    for number in _DENIED_SYSCALLS.get(os.uname().machine, ()):
        program += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL_WITH_EPERM)]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    zero = ctypes.c_ulong(0)
    prctl(_PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), zero, zero, zero)
    prctl(_PR_SET_SECCOMP, ctypes.c_ulong(_SECCOMP_MODE_FILTER), header)


class _FileGuard:
    def __init__(
        self, scratch: Path, readable: Sequence[Path], on_read: Callable[[str], None]
    ) -> None:
        self._scratch, self._on_read = f"{scratch.resolve()}/", on_read
        self._readable = tuple(f"{folder.resolve()}/" for folder in readable)

    def allows(self, event: str, args: tuple[Any, ...]) -> bool:
        if event in _EVENTS_THAT_CHANGE_FILES:
            return self._are_all_ours(args)
        if event in ("os.listdir", "os.scandir"):
            self._note_listing(args[0])
        if event != "open" or args[0] in _DEVICES or self._is_ours(args[0]):
            return True
        path = os.path.realpath(os.fsdecode(args[0]))
        if args[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT) or not path.startswith(self._readable):
            return False
        self._on_read(path)
        return True

    def divert_writes(self) -> None:
        """A write outside the scratch folder goes nowhere, and does not stop the test."""
        for name in _CHANGES_FILES:
            setattr(os, name, self._only_in_scratch(getattr(os, name)))
        real_open = io.open

        def diverted_open(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
            # As a number, a stand-in would open our own standard output, and then close it.
            if isinstance(file, Stub) or (set(mode) & set("wax+") and not self._is_ours(file)):
                file, mode = os.devnull, mode.replace("x", "w")
            return real_open(file, mode, *args, **options)

        builtins.open = io.open = diverted_open

    def _note_listing(self, folder: Any) -> None:
        """A file may make a variant of each config in a folder. Imports list folders too."""
        is_an_import = "importlib" in sys._getframe(3).f_code.co_filename
        if not is_an_import and isinstance(folder, str | os.PathLike):
            self._on_read(os.path.realpath(folder))

    def _only_in_scratch(self, change: Callable[..., object]) -> Callable[..., object]:
        def guarded(*args: Any, **options: Any) -> object:
            if options or not self._are_all_ours(args):  # an option may name another folder
                return None
            return change(*args)

        return guarded

    def _are_all_ours(self, args: Sequence[Any]) -> bool:
        return all(self._is_ours(arg) for arg in args if isinstance(arg, str | bytes | os.PathLike))

    def _is_ours(self, path: Any) -> bool:
        if isinstance(path, int):
            return True
        return os.path.realpath(os.fsdecode(path)).startswith(self._scratch)
