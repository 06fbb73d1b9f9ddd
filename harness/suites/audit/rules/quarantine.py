"""The quarantine's lapsed entries, and the findings that its other entries excuse."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from harness.core.ids import file_of
from harness.core.quarantine import FILE_NAME, QuarantineEntry
from harness.suites.audit.finding import AuditFinding
from harness.suites.audit.suite import Suite

# The categories that a run would give to the failure that a finding predicts.
_PREDICTED = {
    "oom": ["gpu-oom"],
    "pool-too-small": ["kv-pool-too-small"],
    "tight": ["gpu-oom", "kv-pool-too-small"],
}


def lapsed_entries(suite: Suite) -> Iterator[AuditFinding]:
    for entry in suite.quarantine.entries:
        entry.check_runners(suite.runners)
        if entry.has_expired:
            message = f"{entry.test}: {entry}\nmend the test, or give the entry a new date"
            yield AuditFinding("expired-quarantine", "error", FILE_NAME, message)
        elif not entry.cause:
            message = (
                f"the entry for {entry.test} excuses nothing; give it a category or a fingerprint"
            )
            yield AuditFinding("quarantine-without-cause", "warning", FILE_NAME, message)
        if not entry.has_expired and not (suite.root / file_of(entry.test)).is_file():
            message = f"{entry.test} is in no file; delete its entry"
            yield AuditFinding("orphaned-quarantine", "warning", FILE_NAME, message)


def excuse(suite: Suite, findings: Iterable[AuditFinding]) -> Iterator[AuditFinding]:
    """A failure that may not fail the nightly run must not fail every pull request instead."""
    for finding in findings:
        if not (categories := _PREDICTED.get(finding.id)):
            yield finding
            continue
        entries = _entries_for(finding, suite)
        in_force = [e for e in entries if e.category in categories and not e.has_expired]
        if in_force:
            latest = max(in_force, key=lambda entry: entry.expires)
            yield replace(finding, severity="quarantined", message=f"{finding.message}\n{latest}")
        else:
            notes = dict.fromkeys(_why_not(entry, categories[0]) for entry in entries)
            yield replace(finding, message="\n".join([finding.message, *notes]))


def _entries_for(finding: AuditFinding, suite: Suite) -> list[QuarantineEntry]:
    """Those that a run would apply to every result of the finding's server."""
    ours = (case.launch for case in suite.cases if case.launch.id == finding.subject)
    ids = [(launch.whole or launch).id for launch in ours]
    if part := suite.sglang_files.parts.get(finding.subject):
        ids += [part.id, *(server.id for server in part.servers)]
    return [e for id in ids for e in suite.quarantine.entries_for(id, finding.runner or "", None)]


def _why_not(entry: QuarantineEntry, category: str) -> str:
    if entry.has_expired:
        return str(entry)
    if entry.category:
        return f"not excused: its quarantine is for {entry.category}, and this would be {category}"
    return (
        f"not excused: the entry for {entry.test} in {FILE_NAME} names no category. "
        f'If it is for this failure, add this line to it: category = "{category}"'
    )
