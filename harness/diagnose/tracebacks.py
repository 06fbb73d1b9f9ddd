"""The shape of Python's tracebacks, whatever the exception is called and whatever it says."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from harness.diagnose.lines import Line, parse_line

HEADER = "Traceback (most recent call last)"
CHAINED = "During handling of the above|The above exception was the direct"
MAX_FRAMES = 80
# Between two frames, of what other processes print meanwhile.
MAX_GAP = 24

FRAME = re.compile(r'File "([^"]+)", line (\d+)(?:,? in ([\w<>.]+))?')
# What is left of a prefix that the exception's own line lacks: the frame is another process's.
_OTHER_PREFIX = re.compile(r'\s*[^\s|].*?  File "')
_PYTEST_FRAME = re.compile(r"^(\S+\.py):(\d+): in ([\w<>.]+)$")
_PYTEST_PLACE = re.compile(r"(\S+\.py):(\d{1,9}): [A-Z]\w+$")
_DEFINITION = re.compile(r"\bdef (\w+)\(")
# A class, alone or with its message. A name in capitals is a log level or a label.
_ENDING = re.compile(
    r"(?:[\w<>]+\.)*_?[A-Z]+[a-z]\w*(?:\(\w+\))?(?::|$)|\w+(?:Error|Exception)\b|"
    r"(?:\w+\.)+(?:\w+: |timeout$|error$)"
)


class Frame(NamedTuple):
    path: str
    line: int
    function: str  # empty in native code

    def __str__(self) -> str:
        place = f"{self.path.rpartition('/')[2]}:{self.line}"
        return f"{place} in {self.function}" if self.function else place


@lru_cache(maxsize=4096)  # every rank prints the same frames, and they are stored once
def frame_in(text: str) -> Frame | None:
    if not (found := FRAME.search(text) or _PYTEST_FRAME.match(text)):
        return None
    return Frame(found[1], int(found[2][:9]), found[3] or "")


def is_ending(text: str) -> bool:
    return bool(_ENDING.match(text))


def frames_above(process: str, above: Iterable[str]) -> list[Frame]:
    """The frames that an exception's line ends, innermost first. `above` is nearest first."""
    frames: list[Frame] = []
    gap = 0
    for _, line in of_process(process, above):
        if frame := frame_in(line.text):
            if _OTHER_PREFIX.match(line.text):
                continue
            frames.append(frame)
            gap = 0
        elif (
            HEADER in line.text or is_ending(line.text) or (gap := gap + _is_apart(line)) > MAX_GAP
        ):
            break
        if len(frames) == MAX_FRAMES:
            break
    return frames


def find_ending(first: str, below: Iterable[str]) -> tuple[int, str] | None:
    """How many lines after its first a traceback ends, and that line's text.

    One that is cut short ends in its last frame.
    """
    last_frame, gap = None, 0
    if found := FRAME.search(first):
        last_frame = 0, first[found.start() :]
    for distance, line in of_process(parse_line(first).process, below):
        if found := FRAME.search(line.text):
            last_frame, gap = (distance, line.text[found.start() :]), 0
        elif last_frame and is_ending(line.text):
            return distance, line.text
        elif (gap := gap + _is_apart(line)) > MAX_GAP:
            break
    return last_frame


def pytest_frame(above: Iterable[str], below: Iterable[str]) -> Frame | None:
    """pytest's long form shows the function above the error, and the file below it."""
    texts = (parse_line(text).text for text in islice(below, MAX_GAP))
    if not (place := next(filter(None, map(_PYTEST_PLACE.match, texts)), None)):
        return None
    function = next(filter(None, map(_DEFINITION.search, above)), None)
    return Frame(place[1], int(place[2]), function[1] if function else "<module>")


def _is_apart(line: Line) -> bool:
    """Whether it is no part of a frame's statement."""
    return not line.text.startswith("    ")


def of_process(process: str, lines: Iterable[str]) -> Iterator[tuple[int, Line]]:
    """The lines that this process may have printed, each with its distance."""
    for distance, text in enumerate(lines, 1):
        line = parse_line(text)
        if line.process in (process, ""):
            yield distance, line
