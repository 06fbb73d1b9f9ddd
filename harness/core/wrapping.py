"""Fit text to the width of a terminal."""

import textwrap

from harness.core.progress import ProgressFn
from harness.core.secrets import hide

WIDTH = 100


def wrap(text: str, width: int = WIDTH) -> list[str]:
    """A path or an id is never cut, so that it can be copied."""
    lines = []
    for line in hide(text).splitlines():  # hidden first, since a secret may hold a space
        indent = " " * (len(line) - len(line.lstrip()) + 2)
        lines += textwrap.wrap(
            line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
    return lines


def wrapping(say: ProgressFn) -> ProgressFn:
    """Progress whose lines fit the width, with their time."""

    def say_wrapped(message: str) -> None:
        for line in wrap(message, WIDTH - len("00:00:00  ")):
            say(line)

    return say_wrapped
