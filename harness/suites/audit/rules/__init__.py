"""A rule is a function from the suite to its findings. To add one, list it here."""

from collections.abc import Callable, Iterable
from typing import get_args

from harness.suites.audit.finding import AuditFinding, Severity
from harness.suites.audit.rules import launches, locks, outliers, quarantine, sglang_files, unrun
from harness.suites.audit.suite import Suite

RULES: list[Callable[[Suite], Iterable[AuditFinding]]] = [
    launches.impossible,
    launches.predicted_trouble,
    launches.measured_trouble,
    launches.unplanned,
    launches.unplanned_in_sglang_files,
    launches.misspelt_flags,
    locks.stale_entries,
    locks.orphaned_entries,
    outliers.outlying_fractions,
    quarantine.lapsed_entries,
    sglang_files.broken_files,
    sglang_files.misplaced_files,
    sglang_files.ignored_arguments,
    unrun.unrun_suites,
]


def apply_rules(suite: Suite) -> list[AuditFinding]:
    """Errors first."""
    findings = quarantine.excuse(suite, (finding for rule in RULES for finding in rule(suite)))
    rank = get_args(Severity).index
    return sorted(findings, key=lambda f: (rank(f.severity), f.subject, f.runner or ""))
