"""Hold GPU memory, so that a big card acts as a smaller or a busier one."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.core.errors import InfrastructureError
from harness.core.locks import Lock
from harness.runtime.host.gpus import Gpu
from harness.runtime.host.local import Command, ProcessTree
from harness.runtime.host.log_follower import LogFollower

TIMEOUT_S = 120

_SCRIPT = Path(__file__).with_name("memory_filler_process.py")


@contextmanager
def hold_memory(
    gpus: Sequence[Gpu], free_gib: float, log: Path, locks: Sequence[Lock]
) -> Iterator[str]:
    """Yields a line on how much it holds."""
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)}
    argv = [sys.executable, "-I", "-u", str(_SCRIPT), str(len(gpus)), str(free_gib)]
    command = Command(argv, env, log)
    follower, deadline = LogFollower(command.log), time.monotonic() + TIMEOUT_S
    with ProcessTree([command], locks) as tree:
        lines: list[str] = []
        while not any(line.startswith("holding") for line in lines):
            has_failed = tree.exit_codes() or time.monotonic() > deadline
            lines += follower.new_lines()
            if has_failed:
                raise InfrastructureError(f"--free-gib {free_gib:g}: {''.join(lines[-1:])}")
            time.sleep(0.05)
        yield lines[-1]
