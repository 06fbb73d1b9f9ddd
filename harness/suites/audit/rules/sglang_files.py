"""SGLang's files that would not run, or would pass without running."""

from collections.abc import Iterator
from pathlib import PurePath

from harness.suites.audit.finding import AuditFinding, Severity
from harness.suites.audit.suite import Suite
from harness.suites.sglang.registration import NO_MAIN


def broken_files(suite: Suite) -> Iterator[AuditFinding]:
    for file, error in suite.theirs.broken.items():
        kind = "syntax-error" if "not valid Python" in error else "bad-registration"
        yield AuditFinding(kind, "error", file, error)
    for file in suite.theirs.unregistered:
        severity: Severity = "error" if PurePath(file).name.startswith("test_") else "warning"
        yield AuditFinding("unregistered", severity, file, "it has no top-level register_*_ci call")
    for file in sorted(suite.theirs.without_main):
        yield AuditFinding("missing-main", "error", file, NO_MAIN)


def misplaced_files(suite: Suite) -> Iterator[AuditFinding]:
    for file in suite.theirs.misplaced:
        message = (
            "run_suite.py stops every suite at a file here that is not of its own kind; "
            f"move it to {file.removeprefix('test/')}"
        )
        yield AuditFinding("misplaced", "error", file, message)


def ignored_arguments(suite: Suite) -> Iterator[AuditFinding]:
    for each in suite.theirs.registrations:
        for name in each.ignored:
            effect = "the test stays enabled" if name == "disabled" else "it counts as not given"
            message = f"line {each.line}: {name}= is not a literal, so {effect}"
            yield AuditFinding("not-a-literal", "error", each.file, message)
