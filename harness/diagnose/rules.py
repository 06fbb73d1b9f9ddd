"""Signatures, compiled for scanning."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

from harness.diagnose.matcher import Matcher
from harness.diagnose.signature import EXCUSES, PROGRESS, Signature


class Rules:
    """Each matcher is compiled at first need, and a healthy log needs only `findings`."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.signatures = signatures
        self.quotations = [p for s in signatures if s.role == "quotation" for p in s.patterns]

    @cached_property
    def findings(self) -> Matcher:
        return Matcher([s for s in self.signatures if s.role not in (*EXCUSES, *PROGRESS)])

    def findings_without(self, idle: frozenset[Signature]) -> Matcher:
        if not idle:
            return self.findings
        return _matcher(tuple(s for s in self.findings.signatures if s not in idle))

    @cached_property
    def excuses(self) -> Matcher:
        return Matcher([s for s in self.signatures if s.role in ("harmless", "warning")])

    @cached_property
    def progress(self) -> Matcher:
        return Matcher([s for s in self.signatures if s.role in PROGRESS])

    @cached_property
    def replies(self) -> Matcher:
        return Matcher([s for s in self.signatures if s.role == "reply"])


def compile_rules(signatures: Sequence[Signature]) -> Rules:
    """Compiling takes a tenth of a second, and one failure is diagnosed several times."""
    return _compiled(tuple(signatures))


_compiled = lru_cache(maxsize=4)(Rules)
_matcher = lru_cache(maxsize=8)(Matcher)
