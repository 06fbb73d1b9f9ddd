"""Run one command to its end, and leave none of its descendants."""

import math
import os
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
    follower = LogFollower(log)

    def relay_lines() -> None:
        for line in follower.new_lines():
            on_line(line)

    with ProcessTree([command]) as tree:
        code = tree.wait(timeout_s, relay_lines)
    relay_lines()
    return TIMED_OUT if code is None else code
