from typing import Literal

import msgspec

from harness.suites.audit.suite import AuditCase

Severity = Literal["error", "warning", "quarantined"]  # the gravest first


class AuditFinding(msgspec.Struct, frozen=True):
    id: str  # of its kind, such as stale-lock
    severity: Severity
    subject: str  # a launch's id, or a project file
    message: str
    runner: str | None = None

    @classmethod
    def about(cls, case: AuditCase, id: str, severity: Severity, message: str) -> "AuditFinding":
        return cls(id, severity, case.launch.id, message, case.runner.name)
