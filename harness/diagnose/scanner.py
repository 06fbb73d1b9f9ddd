"""Stream one log past the signatures, in bounded memory, and parse only what could matter."""

import re
from collections import Counter
from collections.abc import Iterator

from harness.diagnose import hits, tracebacks
from harness.diagnose.excerpt import CONTEXT_BYTES, MAX_LINE_BYTES, Excerpt
from harness.diagnose.hits import Hit
from harness.diagnose.quota import FLOOD, Quota
from harness.diagnose.rules import Rules
from harness.diagnose.signature import PHASES, STRENGTH, Signature
from harness.diagnose.survival import Survival
from harness.diagnose.window import Window

# A program that prints this many lines after its last error record has survived it.
QUIET_LINES = 200

_FRAME = re.compile(tracebacks.FRAME.pattern.encode())


class Scanner:
    """`counts` may be shared among the logs of one diagnosis, to bound their memory together."""

    def __init__(self, rules: Rules, source: str, counts: Counter[str] | None = None) -> None:
        self.hits: list[Hit] = []
        self.launch = b""
        self._rules, self._source, self._window = rules, source, Window()
        self._quota = Quota(Counter() if counts is None else counts)
        self._survival = Survival(rules)
        self._seen: set[tuple[Signature, int, int]] = set()  # lines of the text being scanned
        self._complaints: set[tuple[Signature, str | None]] = set()  # with each one's rank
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
        self._quota.forget_looks()  # whatever came before, the end of a log is read
        self._scan(len(self._window.text))
        records = [hit for hit in self.hits if hit.signature.role == "record"]
        is_last_known = bool(records) and self._quota.has_room(records[-1].signature)
        if is_last_known and records[-1].quote.line + QUIET_LINES < self._window.last_line:
            self._mark_records_survived()
        return self.hits

    def _scan(self, limit: int) -> None:
        window = self._window
        if not window.advance(limit):
            return
        self._seen.clear()
        self._survival.turn_to(window.joined, window.joined_old)
        for end, signature in self._candidates():
            if end <= window.joined_old:
                continue
            if signature.role in PHASES:
                self._change_phase(signature, end)
            elif self._is_wanted(signature) and self._finds_room(signature, end):
                self._consider(signature, end)
            else:
                self._quota.skips[signature.id] += 1
        self._copy_launch()
        self._survival.settle(len(window.joined))

    def _candidates(self) -> Iterator[tuple[int, Signature]]:
        """Skips, without parsing them, the errors that a successful start-up has printed."""
        found = self._keywords()
        waiting = self._cut_traceback(found[0][0] if found else MAX_LINE_BYTES)
        for end, signature in found:
            if signature.role not in PHASES:
                waiting.append((end, signature))
            elif signature.is_at(self._window.joined, end):
                has_failed = self._has_failed or any(other.fatal for _, other in waiting)
                if signature.role == "ready" and not has_failed:
                    waiting = [entry for entry in waiting if entry[1].role not in STRENGTH]
                yield from [*waiting, (end, signature)]
                waiting = []
        yield from waiting

    def _keywords(self) -> list[tuple[int, Signature]]:
        """Those that flood the log are sought only from where they may count again."""
        rules, joined, quota = self._rules, self._window.joined, self._quota
        is_long = quota.skips.total() > FLOOD
        floods = (
            s for s in rules.signatures if quota.floods(s) or (is_long and not self._may_win(s))
        )
        idle = frozenset(s for s in floods if not (quota.has_room(s) and self._is_wanted(s)))
        found = rules.findings_without(idle).scan(joined)
        may_count = any(map(self._may_win, idle)) or self._before_tests is not None
        if not idle or not may_count:
            return found
        turns = [end for end, s in found if s.role in PHASES or (s.fatal and not self._has_failed)]
        if start := min(filter(None, [*turns[:1], self._survival.last_progress()]), default=0):
            found += [
                (start + end, s) for end, s in rules.findings.scan(joined[start:]) if s in idle
            ]
        return sorted(found, key=lambda entry: (entry[0], entry[1].order))

    def _cut_traceback(self, first_keyword: int) -> list[tuple[int, Signature]]:
        """A log that was cut out of a longer one may begin within a traceback."""
        is_at_start, self._is_at_start = self._is_at_start, False
        stop = min(first_keyword, MAX_LINE_BYTES)
        if is_at_start and (frame := _FRAME.search(self._window.joined, 0, stop)):
            return [
                (frame.start() + 1, s) for s in self._rules.signatures if s.shape == "traceback"
            ]
        return []

    def _is_wanted(self, signature: Signature) -> bool:
        role = signature.role
        if self._is_over or (role == "record" and self._has_failed):
            return False
        if self._is_stopping and (
            role in ("secondary", "record")
            or signature.shape == "traceback"
            or signature.id == "exit-report"
            or (role == "death" and self._is_serving)
            or (role in ("error", "fallout") and signature.fatal)
        ):
            return False
        # A hit that can no longer be the cause matters only if it says something about ranks.
        return self._may_win(signature) or signature.blames == "peer"

    def _may_win(self, signature: Signature) -> bool:
        role = signature.role
        return STRENGTH.get("timeout" if role == "error" else role, -1) < self._settled

    def _finds_room(self, signature: Signature, end: int) -> bool:
        if self._quota.has_room(signature):
            return True
        if not self._survival.passes_last_progress(end):
            return False
        self._quota.make_room(self.hits, self._launch_began)
        return self._quota.has_room(signature)

    def _change_phase(self, signature: Signature, end: int) -> None:
        if signature.role == "launch":
            self._begin_launch(end)
        elif signature.role == "tests-begin":
            self._before_tests = list(self.hits)
        elif signature.role == "tests-passed":
            self._forget_errors_of_tests()
        elif signature.role == "shutdown":
            self._is_stopping = True
            self._is_over |= signature.fatal
        elif not self._has_failed:  # the server is up, so the errors so far were harmless
            self._is_serving = True
            failures = self._failures_of_launch()
            if signature.role == "listening":  # which any other web server may have printed
                failures = list(filter(_is_noise_of_a_start, failures))
            self._quota.release(failures)
            if failures:
                self.hits = [hit for hit in self.hits if hit not in failures]

    def _begin_launch(self, end: int) -> None:
        self._survival.close(end)
        self._mark_records_survived()
        self._quota.make_room(self.hits, self._launch_began)
        failures = (hit for hit in self._failures_of_launch() if not hit.was_survived)
        self._settled = min([self._settled, *(STRENGTH[hit.signature.role] for hit in failures)])
        self._launch_at, self._launch_began = end, len(self.hits)
        self._is_serving = self._has_failed = self._is_stopping = self._is_over = False

    def _failures_of_launch(self) -> list[Hit]:
        return [hit for hit in self.hits[self._launch_began :] if hit.signature.role in STRENGTH]

    def _mark_records_survived(self) -> None:
        if not self._has_failed:
            for hit in self.hits[self._launch_began :]:
                hit.was_survived |= hit.signature.role == "record"

    def _copy_launch(self) -> None:
        if self._launch_at:
            offset, _ = self._window.locate(self._launch_at)
            self.launch = self._window.text[max(offset - 64, 0) : offset + CONTEXT_BYTES]
            self._launch_at = 0

    def _forget_errors_of_tests(self) -> None:
        """All the tests passed, so the errors during them were expected or harmless."""
        if (kept := self._before_tests) is None:
            return
        self._quota.release(hit for hit in self.hits if hit not in kept)
        self._quota.repeats.clear()
        self._complaints.clear()
        self.hits, self._before_tests, self._launch_began = kept, None, len(kept)
        failures = (h for h in kept if h.signature.role in STRENGTH and not h.was_survived)
        self._settled = min((STRENGTH[h.signature.role] for h in failures), default=len(STRENGTH))
        self._is_serving = self._has_failed = self._is_stopping = False

    def _consider(self, signature: Signature, end: int) -> None:
        offset, line = self._window.locate(end)
        if (key := (signature, line, offset // MAX_LINE_BYTES)) in self._seen:
            return
        is_traceback = signature.shape == "traceback"
        self._quota.looks[signature.id] += is_traceback
        excerpt = Excerpt(self._window.text, offset)
        match = None if is_traceback else hits.confirm(signature, excerpt)
        if (match or is_traceback) and excerpt.is_quoted(self._rules.quotations):
            return
        self._seen.add(key)
        if is_traceback and (ending := hits.follow_traceback(excerpt)):
            distance, excerpt, match = ending
            line += distance
        self._quota.glances[signature.id] += signature.role == "record"
        if not match or self._is_repeat(signature, match, excerpt):
            return
        if not self._is_no_failure(signature, match, excerpt):
            self._keep(hits.make_hit(signature, match, excerpt, self._source, line), end)

    def _is_repeat(self, signature: Signature, match: re.Match[str], excerpt: Excerpt) -> bool:
        if self._may_win(signature):
            return False
        is_repeat = (signature, hits.label_of(match, excerpt)) in self._complaints
        self._quota.repeats[signature.id] += is_repeat
        self._has_failed |= is_repeat and signature.fatal
        return is_repeat

    def _is_no_failure(self, signature: Signature, match: re.Match[str], excerpt: Excerpt) -> bool:
        # A launcher whose start-up has lost a rank clears up first, and only then raises.
        if self._is_stopping and signature.role == "death" and not excerpt.traceback:
            return True
        is_excusable = signature.role not in ("support", "observed")
        if is_excusable and hits.is_excused(signature, match, excerpt, self._rules.excuses):
            return True
        is_known = hits.is_explained_better(signature, excerpt, self._rules.findings)
        self._quota.looks[signature.id] += is_known
        return is_known

    def _keep(self, hit: Hit, end: int) -> None:
        signature = hit.signature
        # A dump is large, and only a signature's first few hits can be the cause.
        if self._quota.kept[signature.id] <= 8:
            self._copy_launch()
            hit.launch = self.launch
        hit.was_serving = self._is_serving
        if signature.fatal and not self._has_failed:
            self._has_failed = True
            self._survival.close(end)
            self._quota.make_room(self.hits, self._launch_began)
        elif not self._has_failed and hit.may_be_survived:
            self._survival.watch(end, hit)
        self._quota.kept[signature.id] += 1
        self._complaints.add((signature, hit.event.label))
        self.hits.append(hit)


def _is_noise_of_a_start(hit: Hit) -> bool:
    is_known = hit.signature.category not in ("unknown", "import-error")
    return hit.may_be_survived and (bool(hit.event.level) or not (is_known and hit.site))
