"""What the benchmarks share: a scratch project, and targets that decide the exit code."""

import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from harness import TINY_MOE

T = TypeVar("T")

COMMAND = shutil.which("moe-harness", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")

# Holds its server until the harness is stopped.
HOLDING_TEST = """
import time
from pathlib import Path
from harness import *

pytestmark = register(Model({model!r}), variants=[{variant}], runners=[{runner!r}], suite="bench")

def test_holds(server):
    Path("ready").touch()
    {body}
"""
GPU_TEST = """
from pathlib import Path
from harness import *

pytestmark = register(
    Model({model!r}, args={flags!r}),
    runners=["1-gpu-h100", "1-gpu-h200"],
    suite="bench",
    mem_fraction={fraction},
)
"""


def start_run(project: Path, variant: str, body: str, *args: str) -> subprocess.Popen[bytes]:
    is_rehearsal = "--rehearse" in args
    model, runner = ("deepseek-ai/DeepSeek-V3", "8-gpu-h200") if is_rehearsal else (TINY_MOE, "cpu")
    test = HOLDING_TEST.format(model=model, runner=runner, variant=variant, body=body)
    (project / "test_bench.py").write_text(test)
    argv = [COMMAND, "run", "test_bench.py", "--runner=cpu", *args]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(argv, cwd=project, stdout=quiet, stderr=quiet)


def wait_for(condition: Callable[[], T | None], timeout_s: float = 900) -> T:
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {timeout_s:g} s")
        time.sleep(0.01)
    return value


def cpu_seconds() -> float:
    """Of all the child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def server_log(project: Path) -> str:
    return "".join(path.read_text(errors="replace") for path in project.glob("out/**/server.log"))


class Targets:
    def __init__(self) -> None:
        self._missed = 0

    def at_most(self, what: str, value: float, limit: float, unit: str) -> None:
        self._judge(f"{what}: {value:.2f} {unit} (at most {limit:g})", value <= limit)

    def at_least(self, what: str, value: float, limit: float, unit: str) -> None:
        self._judge(f"{what}: {value:.2f} {unit} (at least {limit:g})", value >= limit)

    def equal(self, what: str, found: object, wanted: object) -> None:
        self._judge(f"{what}: {found} (wanted {wanted})", found == wanted)

    def exit(self) -> None:
        sys.exit(1 if self._missed else 0)

    def _judge(self, line: str, is_met: bool) -> None:
        self._missed += not is_met
        print(f"{'ok    ' if is_met else 'MISSED'}  {line}", flush=True)
