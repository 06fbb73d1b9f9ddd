"""Python stacks, through py-spy."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

TIMEOUT_S = 5


class Frame(NamedTuple):
    function: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.function} ({self.file}:{self.line})"


Stack = tuple[Frame, ...]  # innermost first


class NoStackError(Exception):
    pass


def main_stack(pid: int) -> Stack:
    return thread_stacks(pid)[0]


def thread_stacks(pid: int) -> list[Stack]:
    """The main thread's comes first."""
    if not (py_spy := _find_py_spy()):
        raise NoStackError("py-spy is not installed")
    # With --nonblocking it only reads memory: it sends no signal, and works on a stopped process.
    argv = [py_spy, "dump", "--nonblocking", "--json", "--pid", str(pid)]
    problem = "py-spy gave no stack"
    for _ in range(3):  # it reads a running process unlocked, and can lose that race
        try:
            dump = subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT_S)
            threads = json.loads(dump.stdout)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise NoStackError(f"py-spy failed: {error}") from None
        except ValueError:
            problem = f"py-spy failed: {dump.stderr.strip().partition(chr(10))[0]}"
            continue
        if threads:
            main = next((t for t in threads if t["os_thread_id"] == pid), None)
            main = main or next(
                (t for t in threads if t["thread_name"] == "MainThread"), threads[-1]
            )
            return [_stack_of(main), *(_stack_of(t) for t in threads if t is not main)]
    raise NoStackError(problem)


def _stack_of(thread: Mapping[str, Any]) -> Stack:
    return tuple(Frame(f["name"], f["short_filename"] or "", f["line"]) for f in thread["frames"])


def _find_py_spy() -> str | None:
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return shutil.which("py-spy", path=search_path)
