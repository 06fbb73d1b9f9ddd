"""A rule is a function from the suite to its findings. To add one, list it here."""

from collections.abc import Callable, Iterable

from harness.suites.audit.finding import Finding
from harness.suites.audit.rules import launches, locks, outliers, quarantine, their_files, unrun
from harness.suites.audit.suite import Suite

RULES: list[Callable[[Suite], Iterable[Finding]]] = [
    launches.impossible,
    launches.predicted_trouble,
    launches.predicted_trouble_in_their_files,
    launches.unplanned,
    launches.unplanned_in_their_files,
    launches.misspelt_flags,
    locks.stale_entries,
    locks.orphaned_entries,
    outliers.outlying_fractions,
    quarantine.lapsed_entries,
    their_files.broken_files,
    their_files.misplaced_files,
    their_files.ignored_arguments,
    unrun.unrun_suites,
]


def apply_rules(suite: Suite) -> list[Finding]:
    """Errors first."""
    findings = (finding for rule in RULES for finding in rule(suite))
    return sorted(findings, key=lambda f: (f.severity != "error", f.subject, f.runner or ""))
