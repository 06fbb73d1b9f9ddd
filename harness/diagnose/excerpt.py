"""The text around a match: its line, the lines that it was wrapped from, and its traceback."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from harness.diagnose import tracebacks
from harness.diagnose.keywords import may_match
from harness.diagnose.lines import Line, parse_line
from harness.diagnose.ranks import label_in_prefix

MAX_LINE_BYTES = 4096  # each side of the match
MAX_WRAPS = 8
MAX_STATEMENT_LINES = 12
MAX_CONTEXT_LINES = 300
CONTEXT_BYTES = 1 << 16

_TRACEBACK = tracebacks.HEADER.encode()
_CHAINED = re.compile(tracebacks.CHAINED.encode())
_FRAME = re.compile(r'File "(?:[^"]*/)?([^"/]+)", line \d+, in ([\w<>.]+)')
# Where the failed code begins: at a frame's function, or at the line that pytest marks.
_STATEMENT = re.compile(r"\d[,:] in (?=\w)|(?<!\S)>   ")
_UNITTEST_FRAME = re.compile(r'unittest/case\.py", line \d+, in (?:_?\w*[Aa]ssert|fail)')
# An exception that nobody caught has a traceback from the start of its process or thread.
_ENTRY_POINTS = ("<module>", "_run_module_as_main", "_bootstrap", "_bootstrap_inner")
_EXCEPTION = re.compile(
    r"(Error|Exception|Expired|Timeout|Iteration|Unsupported|Fail(ed|ure)|Exceeded|NotFound)(:|$)"
)
_CLOCK = re.compile(r"\d+[:.]\d[\d:.,]*")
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
    def __init__(self, window: bytes, offset: int, ends_traceback: bool = False) -> None:
        self._window, self._offset, self._ends_traceback = window, offset, ends_traceback
        self.start, self.end = self._line_around(offset)
        self._raw = window[self.start : self.end].rstrip(b"\r")
        self.line = _decode(self._raw)

    @cached_property
    def parsed(self) -> Line:
        return parse_line(self.without_margin(self.line))

    def above(self) -> Iterator[str]:
        """The lines before this one, nearest first."""
        return map(self.without_margin, self._above())

    def below(self) -> Iterator[str]:
        return map(self.without_margin, self._below())

    def without_margin(self, line: str) -> str:
        if self._margin and _shape(line[: len(self._margin)]) == self._margin:
            return line[len(self._margin) :]
        return line

    @cached_property
    def _margin(self) -> str:
        """A prefix of no known kind. A frame nearby shows it, by what precedes its indentation."""
        for line in [self.line, *islice(self._above(), 8), *islice(self._below(), 8)]:
            margin, is_frame, _ = line.partition('  File "')
            if is_frame and _shape(self.line).startswith(_shape(margin)):
                return _shape(margin) if parse_line(margin).text else ""
        return ""

    def _above(self) -> Iterator[str]:
        start = self.start
        for _ in range(MAX_CONTEXT_LINES):
            if start <= max(self.start - CONTEXT_BYTES, 0):
                return
            start, end = self._line_around(start - 1)
            yield _decode(self._window[start:end])

    def _below(self) -> Iterator[str]:
        start, limit = self.end + 1, min(self.end + CONTEXT_BYTES, len(self._window))
        for _ in range(MAX_CONTEXT_LINES):
            if start >= limit:
                return
            if (end := self._window.find(b"\n", start, limit)) < 0:
                end = limit
            yield _decode(self._window[start : min(end, start + MAX_LINE_BYTES)])
            start = end + 1

    def ending_below(self, distance: int) -> "Excerpt":
        """The line at this distance, which is known to end a traceback."""
        start = self.start
        for _ in range(distance):
            start = self._window.find(b"\n", start) + 1
        return Excerpt(self._window, start, ends_traceback=True)

    @cached_property
    def frames(self) -> list[tracebacks.Frame]:
        """Innermost first, if this line is the exception that ends them."""
        text = self.parsed.text
        if not (self._ends_traceback or tracebacks.is_ending(text) or _RAISED.search(text)):
            return []
        frames = tracebacks.frames_above(self.parsed.process, self.above())
        if cut_at := tracebacks.frame_in(text):
            frames.insert(0, cut_at)
        return frames

    def is_quoted(self, quotations: Sequence[re.Pattern[str]]) -> bool:
        """Whether the match is within someone else's text, such as a prompt or a test's id."""
        earliest = max(self._offset - CONTEXT_BYTES, 0)
        start = max(self._window.rfind(b"\n", earliest, self._offset) + 1, earliest)
        before = _decode(self._window[start : self._offset])
        line = before + _decode(self._window[self._offset : self.end])
        likely = (pattern for pattern in quotations if may_match(pattern.pattern, line))
        found = (match for pattern in likely for match in pattern.finditer(line))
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
        if not (_EXCEPTION.search(line) or self.frames):
            return None
        window, earliest = self._window, max(self.start - CONTEXT_BYTES, 0)
        if (at := window.rfind(_TRACEBACK, earliest, self.end)) < 0:
            return None
        end = self.end if self._ends_traceback else self.start
        site = self._innermost_frame(_decode(window[at:end]).splitlines())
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
        header, line_before = _decode(window[start:end]), _decode(before)
        announcer = parse_line(self.without_margin(line_before)).process
        if announcer not in (parse_line(self.without_margin(header)).process, ""):
            line_before = ""
        return Traceback(header, line_before, site, was_caught)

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
    if not 20 <= len(line) <= 1000 or not following or _FRESH_LINE.match(following):
        return False
    has_same_prefix = line[:7] == following[:7]
    return not has_same_prefix and not parse_line(_decode(following)).process


def _shape(prefix: str) -> str:
    """The same for all of a process's lines, though it may hold the time."""
    return _CLOCK.sub(lambda clock: re.sub(r"\d", "0", clock[0]), prefix)


def _decode(data: bytes) -> str:
    return data.decode(errors="replace")
