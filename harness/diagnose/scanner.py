"""Stream one log past the signatures, in bounded memory, and parse only what could matter."""

from collections import Counter
from collections.abc import Iterator, Sequence

from harness.diagnose.excerpt import CONTEXT_BYTES, MAX_LINE_BYTES, Excerpt
from harness.diagnose.hits import Hit, confirm, is_excused, is_explained_better
from harness.diagnose.matcher import Matcher
from harness.diagnose.signature import EXCUSES, PHASES, STRENGTH, Signature
from harness.diagnose.window import Window

# Enough for a hit from every rank of a large job.
MAX_HITS_PER_SIGNATURE = 512


class Rules:
    """Signatures, compiled. For one thread."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.findings = Matcher([s for s in signatures if s.role not in EXCUSES])
        self.excuses = Matcher([s for s in signatures if s.role in ("harmless", "warning")])
        self.quotations = [p for s in signatures if s.role == "quotation" for p in s.patterns]


class Scanner:
    """`counts` may be shared among the logs of one diagnosis, to bound their memory together."""

    def __init__(self, rules: Rules, source: str, counts: Counter[str] | None = None) -> None:
        self.hits: list[Hit] = []
        self.launch = b""
        self._rules, self._source, self._window = rules, source, Window()
        self._counts = Counter[str]() if counts is None else counts
        self._launch_began = 0  # at this many hits
        self._before_tests: list[Hit] | None = None  # once a test runner has begun
        self._settled = len(STRENGTH)  # the strongest failure of earlier launches
        self._is_serving = self._has_failed = self._is_stopping = self._is_over = False

    def feed(self, data: bytes, is_live: bool = False) -> None:
        """Scan a live log to its last whole line. Of any other, the end waits for more context."""
        self._window.add(data)
        text = self._window.text
        limit = max(len(text) - CONTEXT_BYTES, 0)
        if is_live:
            limit = max(limit, text.rfind(b"\n") + 1)
        self._scan(limit)

    def finish(self) -> list[Hit]:
        self._scan(len(self._window.text))
        return self.hits

    def _scan(self, limit: int) -> None:
        if not self._window.advance(limit):
            return
        seen = set()
        for end, signature in self._candidates():
            if not self._is_wanted(signature) or not (place := self._window.locate(end)):
                continue
            offset, line = place
            if signature.role in PHASES:
                self._change_phase(signature, offset)
            elif (key := (signature, line, offset // MAX_LINE_BYTES)) not in seen:
                excerpt = Excerpt(self._window.text, offset)
                if not excerpt.is_quoted(self._rules.quotations):
                    seen.add(key)
                    self._consider(signature, excerpt, line)

    def _candidates(self) -> Iterator[tuple[int, Signature]]:
        """Skips, without parsing them, the errors that a successful start-up has printed."""
        matcher, joined = self._rules.findings, self._window.joined
        waiting: list[tuple[int, Signature]] = []
        for end, index in matcher.scan(joined):
            signature = matcher.signatures[index]
            if signature.role not in PHASES:
                waiting.append((end, signature))
            elif signature.search(joined[max(end - 80, 0) : end + 80].decode(errors="replace")):
                has_failed = self._has_failed or any(other.fatal for _, other in waiting)
                if signature.role == "ready" and not has_failed:
                    waiting = [entry for entry in waiting if entry[1].role not in STRENGTH]
                yield from [*waiting, (end, signature)]
                waiting = []
        yield from waiting

    def _is_wanted(self, signature: Signature) -> bool:
        role = signature.role
        if role in PHASES:
            return True
        is_dying = (
            role == "secondary"
            or (role == "death" and self._is_serving)
            or (role in ("error", "fallout") and signature.fatal)
        )
        if self._is_over or (self._is_stopping and is_dying):
            return False
        # A hit that can no longer be the cause matters only if it says something about ranks.
        may_win = STRENGTH.get("timeout" if role == "error" else role, -1) < self._settled
        has_room = self._counts[signature.id] < MAX_HITS_PER_SIGNATURE
        return has_room and (may_win or signature.blames == "peer")

    def _change_phase(self, signature: Signature, offset: int) -> None:
        failures = [h for h in self.hits[self._launch_began :] if h.signature.role in STRENGTH]
        if signature.role == "launch":
            self.launch = self._window.text[max(offset - 64, 0) : offset + CONTEXT_BYTES]
            self._settled = min([self._settled, *(STRENGTH[h.signature.role] for h in failures)])
            self._launch_began = len(self.hits)
            self._is_serving = self._has_failed = self._is_stopping = self._is_over = False
        elif signature.role == "tests-begin":
            self._before_tests = list(self.hits)
        elif signature.role == "tests-passed":
            self._forget_errors_of_tests()
        elif signature.role == "shutdown":
            self._is_stopping = True
            self._is_over |= signature.fatal
        elif not self._has_failed:  # the server is up, so the errors so far were harmless
            self._is_serving = True
            self._counts.subtract(hit.signature.id for hit in failures)
            if failures:
                self.hits = [hit for hit in self.hits if hit not in failures]

    def _forget_errors_of_tests(self) -> None:
        """All the tests passed, so the errors during them were expected or harmless."""
        if (kept := self._before_tests) is None:
            return
        self._counts.subtract(hit.signature.id for hit in self.hits if hit not in kept)
        self.hits, self._before_tests, self._launch_began = kept, None, len(kept)
        strengths = [STRENGTH[h.signature.role] for h in kept if h.signature.role in STRENGTH]
        self._settled = min(strengths, default=len(STRENGTH))
        self._is_serving = self._has_failed = self._is_stopping = False

    def _consider(self, signature: Signature, excerpt: Excerpt, line: int) -> None:
        if not (hit := confirm(signature, excerpt, self._source, line)):
            return
        # A launcher whose start-up has lost a rank clears up first, and only then raises.
        if self._is_stopping and signature.role == "death" and not excerpt.traceback:
            return
        is_excusable = signature.role not in ("support", "observed")
        if is_excusable and is_excused(hit, excerpt, self._rules.excuses):
            return
        if signature.role == "error" and is_explained_better(excerpt, self._rules.findings):
            return
        # A dump is large, and only a signature's first few hits can be the cause.
        if self._counts[signature.id] <= 8:
            hit.launch = self.launch
        hit.was_serving = self._is_serving
        self._counts[signature.id] += 1
        self._has_failed |= signature.fatal
        self.hits.append(hit)
