"""A sliding window over a log, with colours, no-break spaces and CRLF taken out."""

import re

from harness.diagnose.excerpt import CONTEXT_BYTES

_ESCAPE = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_UNFINISHED = re.compile(rb"(\x1b(\[[0-9;?]*)?|\r+|\xc2)\Z")
_NO_BREAK_SPACE = "\xa0".encode()  # in a log that was copied from a web page
_LONGEST_KEYWORD = 1024


class Window:
    """`text` holds some context, then what is new. `joined` is the part now being scanned."""

    def __init__(self) -> None:
        self.text = self.joined = b""
        self.joined_old = 0  # how much of `joined` the last scan has seen
        self._unfinished = b""
        self._old = self._limit = 0  # the bounds of what is new
        self._line_at_limit = 1
        self._offset = self._joined_offset = self._line = 0  # the cursor

    @property
    def lines_scanned(self) -> int:
        return self._line_at_limit

    def add(self, data: bytes) -> None:
        data = self._unfinished + data
        self._unfinished = b""
        if tail := _UNFINISHED.search(data[-32:]):
            self._unfinished = tail[0]
        data = data.removesuffix(self._unfinished)
        if b"\x1b" in data:
            data = _ESCAPE.sub(b"", data)
        if b"\xc2" in data:
            data = data.replace(_NO_BREAK_SPACE, b" ")
        first, last = data.find(b"\n"), data.rfind(b"\n")  # a look at every line would be slow
        if first > 0 and b"\r" in data[first - 1 : first] + data[last - 1 : last]:
            data = data.replace(b"\r\n", b"\n")
        dropped = max(self._limit - CONTEXT_BYTES, 0)
        self.text, self._limit = self.text[dropped:] + data, self._limit - dropped

    def advance(self, limit: int) -> bool:
        """Make the text up to `limit` the next to scan. False if none of it is new."""
        if limit <= self._limit:
            return False
        self._old, self._limit = self._limit, limit
        self._offset, self._joined_offset = max(self._old - _LONGEST_KEYWORD, 0), 0
        old_breaks = self.text.count(b"\n", self._offset, self._old)
        self._line = self._line_at_limit - old_breaks
        self.joined_old = self._old - self._offset - old_breaks
        # Without its line breaks, so that wrapping hides nothing.
        self.joined = self.text[self._offset : limit].replace(b"\n", b"")
        self._line_at_limit = self._line + limit - self._offset - len(self.joined)
        return True

    def locate(self, joined_end: int) -> tuple[int, int] | None:
        """The offset in `text`, and the line, of the byte before `joined_end`; None if it is old.

        Calls must come in rising order.
        """
        step, self._joined_offset = joined_end - self._joined_offset, joined_end
        while step:
            breaks = self.text.count(b"\n", self._offset, self._offset + step)
            self._offset, self._line, step = self._offset + step, self._line + breaks, breaks
        if self._offset <= self._old:
            return None
        return self._offset - 1, self._line
