"""Stream one log past the signatures, in bounded memory, and parse only what could matter."""

import re
from collections import Counter
from collections.abc import Iterator

from harness.diagnose import hits, tracebacks
from harness.diagnose.excerpt import CONTEXT_BYTES, MAX_LINE_BYTES, Excerpt
from harness.diagnose.hits import TRACEBACK, Hit
from harness.diagnose.rules import Rules
from harness.diagnose.signature import PHASES, STRENGTH, Signature
from harness.diagnose.survival import Survival
from harness.diagnose.window import Window

# Enough for a hit from every rank of a large job.
MAX_HITS_PER_SIGNATURE = 512
# Past that limit, this many more are read after a crash, and after the last sign of progress.
SPARE_HITS = 16
# A record that this many lines follow, with no other error, has been survived.
QUIET_LINES = 200
# From this many useless finds on, it pays to compile the keywords again without a signature's.
FLOOD = 40_000

_FRAME = re.compile(tracebacks.FRAME.pattern.encode())


class Scanner:
    """`counts` may be shared among the logs of one diagnosis, to bound their memory together."""

    def __init__(self, rules: Rules, source: str, counts: Counter[str] | None = None) -> None:
        self.hits: list[Hit] = []
        self.launch = b""
        self._rules, self._source, self._window = rules, source, Window()
        self._counts = Counter[str]() if counts is None else counts
        self._survival = Survival(rules)
        self._looks = Counter[str]()  # at tracebacks and records, which often give no hit
        self._skips = Counter[str]()  # keywords that were found for nothing
        self._seen: set[tuple[Signature, int, int]] = set()
        self._is_at_start = True
        self._launch_at = 0  # where a launch's dump is that has not been copied yet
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
        records = [hit for hit in self.hits if hit.signature.role == "record"]
        if records and not self._has_failed and self._has_room(records[-1].signature):
            # This is the only sign of survival in the log of a program that is not a server.
            if records[-1].quote.line + QUIET_LINES < self._window.last_line:
                self._mark_records_survived()
        return self.hits

    def _scan(self, limit: int) -> None:
        if not self._window.advance(limit):
            return
        joined = self._window.joined
        self._seen.clear()
        self._survival.turn_to(joined, self._window.joined_old)
        for end, signature in self._candidates():
            if end <= self._window.joined_old:
                continue
            if signature.role in PHASES:
                self._change_phase(signature, end)
            elif self._is_wanted(signature) and self._finds_room(signature, end):
                self._consider(signature, end)
            else:
                self._skips[signature.id] += 1
        self._copy_launch()
        self._survival.settle(len(joined))

    def _keywords(self) -> list[tuple[int, Signature]]:
        """The keywords of signatures that flood the log are sought only where they may count again."""
        rules, joined = self._rules, self._window.joined
        floods = [s for s in rules.signatures if self._skips[s.id] > FLOOD]
        full = frozenset(s.id for s in floods if not (self._has_room(s) and self._is_wanted(s)))
        found = rules.findings_without(full).scan(joined)
        if full:
            turns = [e for e, s in found if s.role in PHASES or (s.fatal and not self._has_failed)]
            if start := min(filter(None, [*turns[:1], self._survival.last_progress()]), default=0):
                tail = rules.findings.scan(joined[start:])
                found += [
                    (start + end, signature) for end, signature in tail if signature.id in full
                ]
                found.sort(key=lambda entry: (entry[0], entry[1].order))
        if self._is_at_start:  # a log that was cut may begin within a traceback
            self._is_at_start = False
            frame = _FRAME.search(joined, 0, found[0][0] if found else MAX_LINE_BYTES)
            if frame and frame.start() < MAX_LINE_BYTES:
                found[:0] = [(frame.start() + 1, s) for s in rules.signatures if s.id == TRACEBACK]
        return found

    def _candidates(self) -> Iterator[tuple[int, Signature]]:
        """Skips, without parsing them, the errors that a successful start-up has printed."""
        waiting: list[tuple[int, Signature]] = []
        for end, signature in self._keywords():
            if signature.role not in PHASES:
                waiting.append((end, signature))
            elif signature.is_at(self._window.joined, end):
                has_failed = self._has_failed or any(other.fatal for _, other in waiting)
                if signature.role == "ready" and not has_failed:
                    waiting = [entry for entry in waiting if entry[1].role not in STRENGTH]
                yield from [*waiting, (end, signature)]
                waiting = []
        yield from waiting

    def _is_wanted(self, signature: Signature) -> bool:
        role = signature.role
        is_dying = (
            role in ("secondary", "record")
            or signature.id == TRACEBACK
            or (role == "death" and self._is_serving)
            or (role in ("error", "fallout") and signature.fatal)
        )
        if self._is_over or (self._is_stopping and is_dying):
            return False
        if role == "record" and self._has_failed:
            return False
        # A hit that can no longer be the cause matters only if it says something about ranks.
        may_win = STRENGTH.get("timeout" if role == "error" else role, -1) < self._settled
        return may_win or signature.blames == "peer"

    def _finds_room(self, signature: Signature, end: int) -> bool:
        if self._has_room(signature):
            return True
        if not self._survival.passes_last_progress(end):
            return False
        self._make_room()
        return self._has_room(signature)

    def _has_room(self, signature: Signature) -> bool:
        return max(self._counts[signature.id], self._looks[signature.id]) < MAX_HITS_PER_SIGNATURE

    def _mark_records_survived(self) -> None:
        for hit in self.hits[self._launch_began :]:
            hit.was_survived |= hit.signature.role == "record"

    def _make_room(self) -> None:
        """So that a flood of errors which the server outlived cannot hide the one that ends it."""
        for name, looks in self._looks.items():
            self._looks[name] = min(looks, MAX_HITS_PER_SIGNATURE - SPARE_HITS)
        for index in reversed(range(self._launch_began, len(self.hits))):
            hit = self.hits[index]
            is_full = self._counts[hit.signature.id] > MAX_HITS_PER_SIGNATURE - SPARE_HITS
            if is_full and hit.was_survived:
                self._counts[hit.signature.id] -= 1
                del self.hits[index]

    def _change_phase(self, signature: Signature, end: int) -> None:
        failures = [h for h in self.hits[self._launch_began :] if h.signature.role in STRENGTH]
        if signature.role == "launch":
            self._survival.close(end)
            if not self._has_failed:
                self._mark_records_survived()
            self._make_room()
            failures = [hit for hit in failures if not hit.was_survived]
            self._launch_at = end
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
            self._looks.clear()
            self._counts.subtract(hit.signature.id for hit in failures)
            if failures:
                self.hits = [hit for hit in self.hits if hit not in failures]

    def _copy_launch(self) -> None:
        if self._launch_at:
            offset, _ = self._window.locate(self._launch_at)
            self.launch = self._window.text[max(offset - 64, 0) : offset + CONTEXT_BYTES]
            self._launch_at = 0

    def _forget_errors_of_tests(self) -> None:
        """All the tests passed, so the errors during them were expected or harmless."""
        if (kept := self._before_tests) is None:
            return
        self._counts.subtract(hit.signature.id for hit in self.hits if hit not in kept)
        self.hits, self._before_tests, self._launch_began = kept, None, len(kept)
        strengths = [STRENGTH[h.signature.role] for h in kept if h.signature.role in STRENGTH]
        self._settled = min(strengths, default=len(STRENGTH))
        self._is_serving = self._has_failed = self._is_stopping = False

    def _consider(self, signature: Signature, end: int) -> None:
        self._copy_launch()
        offset, line = self._window.locate(end)
        if (key := (signature, line, offset // MAX_LINE_BYTES)) in self._seen:
            return
        self._looks[signature.id] += signature.role == "record" or signature.id == TRACEBACK
        excerpt = Excerpt(self._window.text, offset)
        match = hits.confirm(signature, excerpt) if signature.id != TRACEBACK else None
        if (match or signature.id == TRACEBACK) and excerpt.is_quoted(self._rules.quotations):
            return
        self._seen.add(key)
        if signature.id == TRACEBACK and (ending := hits.follow_traceback(excerpt)):
            distance, excerpt, match = ending
            line += distance
        if not match or self._is_no_failure(signature, match, excerpt):
            return
        hit = hits.make_hit(signature, match, excerpt, self._source, line)
        # A dump is large, and only a signature's first few hits can be the cause.
        if self._counts[signature.id] <= 8:
            hit.launch = self.launch
        hit.was_serving = self._is_serving
        if signature.fatal and not self._has_failed:
            self._has_failed = True
            self._survival.close(end)
            self._make_room()
        elif not (self._has_failed or hit.event.ended_a_rank) and signature.role in STRENGTH:
            self._survival.watch(end, hit)
        self._counts[signature.id] += 1
        self.hits.append(hit)

    def _is_no_failure(self, signature: Signature, match: re.Match[str], excerpt: Excerpt) -> bool:
        # A launcher whose start-up has lost a rank clears up first, and only then raises.
        if self._is_stopping and signature.role == "death" and not excerpt.traceback:
            return True
        is_excusable = signature.role not in ("support", "observed")
        if is_excusable and hits.is_excused(signature, match, excerpt, self._rules.excuses):
            return True
        is_known = hits.is_explained_better(signature, excerpt, self._rules.findings)
        self._looks[signature.id] += is_known
        return is_known
