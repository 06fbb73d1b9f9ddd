"""Run one command to its end, and leave none of its descendants."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from harness.runtime.host.local import Command, ProcessTree
from harness.runtime.host.log_follower import LogFollower

TIMED_OUT = 1000  # no process exits with this


def run_command(
    argv: Sequence[str],
    folder: str | Path,
    log: Path,
    timeout_s: float = math.inf,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], object] = lambda line: None,
) -> int:
    command = Command(argv, {**os.environ, **(env or {})}, log, cwd=Path(folder))
    follower, deadline = LogFollower(log), time.monotonic() + timeout_s
    with ProcessTree([command]) as tree:
        while not (codes := tree.exit_codes()) and time.monotonic() < deadline:
            time.sleep(0.05)
            for line in follower.new_lines():
                on_line(line)
    for line in follower.new_lines():
        on_line(line)
    return codes.get(0, TIMED_OUT)
