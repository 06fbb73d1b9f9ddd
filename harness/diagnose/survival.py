"""Which errors a server outlived. Progress lines are many, so they are sought only after one."""

from harness.diagnose.hits import Hit
from harness.diagnose.matcher import Matcher
from harness.diagnose.rules import Rules

_LONGEST_KEYWORD = 80


class Survival:
    """Offsets are those of the text being scanned."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._text, self._start = rules, b"", 0
        self._last: int | None = None  # the text's last progress line; zero once it is passed
        self._open: list[tuple[int, Hit]] = []

    def turn_to(self, text: bytes, start: int) -> None:
        self._text, self._start, self._last = text, start, None
        self._open = [(start, hit) for _, hit in self._open]

    def watch(self, offset: int, hit: Hit) -> None:
        self._open.append((offset, hit))

    def settle(self, stop: int) -> None:
        """Mark the hits that have a progress line between them and `stop`."""
        for needs_reply in {_needs_reply(hit) for _, hit in self._open}:
            matcher = self._rules.replies if needs_reply else self._rules.progress
            last = self._search(matcher, self._open[0][0], stop)
            for offset, hit in self._open:
                hit.was_survived |= offset < last and _needs_reply(hit) == needs_reply
        self._open = [(offset, hit) for offset, hit in self._open if not hit.was_survived]

    def close(self, stop: int) -> None:
        """The server has crashed or another has started, so later progress proves nothing."""
        self.settle(stop)
        self._open = []

    def last_progress(self) -> int:
        if self._last is None:
            self._last = self._search(self._rules.progress, 0, len(self._text))
        return self._last

    def passes_last_progress(self, offset: int) -> bool:
        """True once for each text, at the first offset after its last progress line."""
        if not 0 < self.last_progress() < offset:
            return False
        self.settle(self.last_progress())
        self._last = 0
        return True

    def _search(self, matcher: Matcher, start: int, stop: int) -> int:
        """Zero if there is none. It is usually near, so the search goes back in growing steps."""
        size, start = 1 << 12, max(start, self._start)
        while stop > start:
            begin = max(stop - size, start)
            base = max(begin - _LONGEST_KEYWORD, 0)
            for end, signature in reversed(matcher.scan(self._text[base:stop])):
                if base + end > begin and signature.is_at(self._text, base + end):
                    return base + end
            stop, size = begin, size * 8
        return 0


def _needs_reply(hit: Hit) -> bool:
    """Batches go on when only the detokenizer hangs, so they do not answer a client's complaint."""
    return hit.signature.role == "fallout"
