from collections.abc import Iterator

from harness.core.ids import file_of
from harness.core.quarantine import FILE_NAME, Quarantine
from harness.suites.audit.finding import AuditFinding
from harness.suites.audit.suite import Suite


def lapsed_entries(suite: Suite) -> Iterator[AuditFinding]:
    for entry in Quarantine.of_project(suite.root).entries:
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
