"""Whether a server's own code has reported its crash. Any other text is only evidence."""

from collections.abc import Sequence

from harness.diagnose.rules import compile_rules
from harness.diagnose.scanner import Scanner
from harness.diagnose.signature import STRENGTH, Signature
from harness.engines.log_lines import reports_crash

MAX_LINE_BYTES = 1 << 16


class CrashReports:
    """For one log."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        # A project knows what its own servers print when they crash.
        self._own = {s for s in signatures if s.is_own and s.fatal and s.role in STRENGTH}
        self._scanner = Scanner(compile_rules(signatures), "") if self._own else None
        self._unfinished = b""

    def are_in(self, output: bytes) -> bool:
        text = self._unfinished + output
        self._unfinished = text.rpartition(b"\n")[2][:MAX_LINE_BYTES]
        return self._has_own_report(output) or reports_crash(text)

    def _has_own_report(self, output: bytes) -> bool:
        if not self._scanner:
            return False
        known = set(self._scanner.hits)
        self._scanner.feed(output, is_live=True)
        return any(hit.signature in self._own for hit in self._scanner.hits if hit not in known)
