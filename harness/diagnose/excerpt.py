"""The text around a match: its line, the lines that it was wrapped from, and its traceback."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.diagnose.ranks import label_in_prefix

MAX_LINE_BYTES = 4096  # each side of the match
MAX_WRAPS = 8
MAX_STATEMENT_LINES = 12
CONTEXT_BYTES = 1 << 16

_TRACEBACK = b"Traceback (most recent call last)"
_CHAINED = re.compile(rb"During handling of the above|The above exception was the direct")
_FRAME = re.compile(r'File "(?:[^"]*/)?([^"/]+)", line \d+, in ([\w<>.]+)')
# Where the failed code begins: at a frame's function, or at the line that pytest marks.
_STATEMENT = re.compile(r"\d[,:] in (?=\w)|(?<!\S)>   ")
_UNITTEST_FRAME = re.compile(r'unittest/case\.py", line \d+, in (?:_?\w*[Aa]ssert|fail)')
# An exception that nobody caught has a traceback from the start of its process or thread.
_ENTRY_POINTS = ("<module>", "_run_module_as_main", "_bootstrap", "_bootstrap_inner")
_EXCEPTION = re.compile(
    r"(Error|Exception|Expired|Timeout|Iteration|Unsupported|Fail(ed|ure)|Exceeded|NotFound)(:|$)"
)
_RAISED = re.compile(r"\w(Error|Exception): ")
_FRESH_LINE = re.compile(
    rb"  |\t|[\[(#]\w|\d{4}-\d\d-|[EWI]\d{4} |Traceback|(ERROR|WARNING|INFO)\b|"
    rb"[\w.]+(Error|Exception):"
)


@dataclass(frozen=True)
class Traceback:
    header: str
    line_before: str
    site: str  # the innermost frame, without its line number
    was_caught: bool


class Excerpt:
    def __init__(self, window: bytes, offset: int) -> None:
        self._window, self._offset = window, offset
        self.start, self.end = self._line_around(offset)
        self._raw = window[self.start : self.end].rstrip(b"\r")
        self.line = _decode(self._raw)

    def is_quoted(self, quotations: Sequence[re.Pattern[str]]) -> bool:
        """Whether the match is within someone else's text, such as a prompt or a test's id."""
        earliest = max(self._offset - CONTEXT_BYTES, 0)
        start = max(self._window.rfind(b"\n", earliest, self._offset) + 1, earliest)
        before = _decode(self._window[start : self._offset])
        line = before + _decode(self._window[self._offset : self.end])
        found = (match for pattern in quotations for match in pattern.finditer(line))
        starts = (match.start() for match in found if match.start() <= len(before) < match.end())
        # What an exception quotes is its own message.
        return any(not _RAISED.search(line, 0, start) for start in starts)

    @cached_property
    def _pieces(self) -> list[bytes]:
        """This line and the neighbours that may be parts of it."""
        pieces, start, end = [self._raw], self.start, self.end
        while len(pieces) <= MAX_WRAPS and start > 0:
            start, stop = self._line_around(start - 1)
            if not _may_continue(before := self._window[start:stop], pieces[0]):
                break
            pieces.insert(0, before)
        for _ in range(MAX_WRAPS):
            begin, end = self._line_around(end + 1)
            if not _may_continue(pieces[-1], after := self._window[begin:end]):
                break
            pieces.append(after)
        return pieces

    @cached_property
    def unwrapped(self) -> list[str]:
        """As it would read if wrapped in mid-word, and if wrapped at spaces."""
        if len(self._pieces) == 1:
            return []
        return [_decode(glue.join(self._pieces)) for glue in (b"", b" ")]

    @cached_property
    def traceback(self) -> Traceback | None:
        """The traceback that this line ends. For chained exceptions, the head of the chain."""
        line = self.unwrapped[0] if self.unwrapped else self.line
        if not _EXCEPTION.search(line):
            return None
        window, earliest = self._window, max(self.start - CONTEXT_BYTES, 0)
        if (at := window.rfind(_TRACEBACK, earliest, self.end)) < 0:
            return None
        site = self._innermost_frame(_decode(window[at : self.start]).splitlines())
        if not site:
            return None
        while _CHAINED.search(window, max(at - 400, 0), at):
            if (outer := window.rfind(_TRACEBACK, earliest, at)) < 0:
                break
            at = outer
        start, end = self._line_around(at)
        before = b""
        if start:
            before = window[slice(*self._line_around(start - 1))]
        outermost = _FRAME.search(_decode(window[at : at + MAX_LINE_BYTES]))
        was_caught = bool(outermost and outermost[2] not in _ENTRY_POINTS)
        return Traceback(_decode(window[start:end]), _decode(before), site, was_caught)

    @cached_property
    def statement(self) -> str:
        """The code that raised this line's error, if the log shows it just above."""
        above = _decode(self._window[max(self.start - MAX_LINE_BYTES, 0) : self.start])
        above = above.rpartition(_TRACEBACK.decode())[2]
        above = "\n".join(above.splitlines()[-MAX_STATEMENT_LINES:])
        if helper := _UNITTEST_FRAME.search(above):  # the test's own line comes before these
            above = above[: helper.start()].rpartition("\n")[0]
        _, *statements = _STATEMENT.split(above)
        return statements[-1] if statements else ""

    def _innermost_frame(self, lines: list[str]) -> str | None:
        label = label_in_prefix(self.line)
        # Ranks interleave, but a traceback that ended long ago is not this line's.
        for line in reversed(lines[-40:]):
            if (frame := _FRAME.search(line)) and label_in_prefix(line) in (label, None):
                return f"{frame[1]}:{frame[2]}"
        return None

    def _line_around(self, offset: int) -> tuple[int, int]:
        low, high = max(offset - MAX_LINE_BYTES, 0), offset + MAX_LINE_BYTES
        end = self._window.find(b"\n", offset, high)
        start = max(self._window.rfind(b"\n", low, offset) + 1, low)
        if end < 0:
            end = min(high, len(self._window))
        return start, end


def _may_continue(line: bytes, following: bytes) -> bool:
    return 20 <= len(line) <= 1000 and bool(following) and not _FRESH_LINE.match(following)


def _decode(data: bytes) -> str:
    return data.decode(errors="replace")
