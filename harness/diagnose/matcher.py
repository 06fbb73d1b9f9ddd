"""Find the keywords of every signature in one pass, with Hyperscan."""

import re
import threading
from collections.abc import Iterator, Sequence

import hyperscan

from harness.diagnose.keywords import is_caseless, keywords_of
from harness.diagnose.signature import Signature, as_list


class Matcher:
    """What it finds are candidates, which a signature's patterns must confirm."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.signatures = signatures
        self._lock = threading.Lock()  # a database has scratch space for one scan
        entries = {
            (re.escape(text).encode(), index, hyperscan.HS_FLAG_CASELESS if any_case else 0)
            for index, signature in enumerate(signatures)
            for text, any_case in _keywords(signature)
        }
        if not entries:  # a project has replaced every signature of this kind
            return
        expressions, ids, flags = map(list, zip(*sorted(entries), strict=True))
        self._database = hyperscan.Database(mode=hyperscan.HS_MODE_BLOCK)
        self._database.compile(expressions=expressions, ids=ids, flags=flags)

    def scan(self, text: bytes) -> list[tuple[int, Signature]]:
        """The end offset of each keyword in `text`, and its signature."""
        found: list[tuple[int, int]] = []
        if not self.signatures:
            return []
        with self._lock:
            self._database.scan(text, lambda index, _, end, *rest: found.append((end, index)))
        return [(end, self.signatures[index]) for end, index in sorted(found)]

    def matching(self, *texts: str) -> list[Signature]:
        candidates = {signature for text in texts for _, signature in self.scan(text.encode())}
        return [signature for signature in candidates if any(map(signature.search, texts))]


def _keywords(signature: Signature) -> Iterator[tuple[str, bool]]:
    for pattern in as_list(signature.match):  # which are compiled only once they are needed
        for keyword in keywords_of(pattern):
            yield keyword, is_caseless(pattern)
            # Logs are scanned without line breaks, and wrapping at a space removes that space.
            for space in re.finditer(r"(?<=\S) (?=\S)", keyword):
                yield keyword[: space.start()] + keyword[space.end() :], is_caseless(pattern)
