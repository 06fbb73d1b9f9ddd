import os
import time
from collections.abc import Callable
from contextlib import suppress

from harness.core.secrets import hide

ProgressFn = Callable[[str], None]


class Progress:
    """Timestamped lines on the real standard error, which pytest and xdist do not capture."""

    def __init__(self) -> None:
        self._fd = os.dup(2)

    def say(self, message: str) -> None:
        line = f"{time.strftime('%H:%M:%S')}  {hide(message)}\n"
        with suppress(OSError):  # a closed terminal must not stop a teardown
            os.write(self._fd, line.encode())

    def about(self, subject: str) -> ProgressFn:
        return prefixed(self.say, f"{subject}  ")

    def close(self) -> None:
        os.close(self._fd)
        self._fd = -1


def prefixed(say: ProgressFn, prefix: str) -> ProgressFn:
    return lambda message: say(prefix + message)
