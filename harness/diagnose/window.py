"""A sliding window over a log, with colours, no-break spaces and CRLF taken out."""

import re
from bisect import bisect_left
from itertools import accumulate

from harness.diagnose.excerpt import CONTEXT_BYTES

_ESCAPE = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_UNFINISHED = re.compile(rb"(\x1b(\[[0-9;?]*)?|\r+|\xc2)\Z")
_NO_BREAK_SPACE = "\xa0".encode()  # in a log that was copied from a web page
_LONGEST_KEYWORD = 1024
_BLOCK = 1 << 13


class Window:
    """`text` holds some context, then what is new. `joined` is the part now being scanned."""

    def __init__(self) -> None:
        self.text = self.joined = b""
        self.joined_old = 0  # how much of `joined` the last scan has seen
        self._unfinished = b""
        self.last_line = 1  # of what has been scanned
        self._start = self._limit = 0  # the bounds of `joined` in `text`
        self._first_line = 1
        self._block_ends: list[int] = []  # in `joined`, which saves counting its line breaks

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
        text, old, start = self.text, self._limit, max(self._limit - _LONGEST_KEYWORD, 0)
        self._start, self._limit = start, limit
        old_breaks = text.count(b"\n", start, old)
        self._first_line = self.last_line - old_breaks
        self.joined_old = old - start - old_breaks
        # Without its line breaks, so that wrapping hides nothing.
        starts = range(start, limit, _BLOCK)
        blocks = [text[at : min(at + _BLOCK, limit)].replace(b"\n", b"") for at in starts]
        self._block_ends = list(accumulate(map(len, blocks), initial=0))
        self.joined = b"".join(blocks)
        self.last_line = self._first_line + limit - start - len(self.joined)
        return True

    def locate(self, joined_end: int) -> tuple[int, int]:
        """The offset in `text`, and the line, of the byte before `joined_end`."""
        block = bisect_left(self._block_ends, joined_end) - 1
        offset, step = self._start + block * _BLOCK, joined_end - self._block_ends[block]
        while step:
            offset, step = offset + step, self.text.count(b"\n", offset, offset + step)
        return offset - 1, self._first_line + offset - self._start - joined_end
