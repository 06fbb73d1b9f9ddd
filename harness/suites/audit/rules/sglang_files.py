"""SGLang's files that would not run, or would pass without running."""

from collections.abc import Iterator
from pathlib import PurePath

from harness.suites.audit.finding import AuditFinding, Severity
from harness.suites.audit.suite import Suite
from harness.suites.sglang.registration import NO_MAIN


def broken_files(suite: Suite) -> Iterator[AuditFinding]:
    for file, error in suite.sglang_files.broken.items():
        kind = "bad-registration"
        if "not valid Python" in error:
            kind = "syntax-error"
        yield AuditFinding(kind, "error", file, error)
    for file in suite.sglang_files.unregistered:
        severity: Severity = "warning"
        if PurePath(file).name.startswith("test_"):
            severity = "error"
        yield AuditFinding("unregistered", severity, file, "it has no top-level register_*_ci call")
    for file in sorted(suite.sglang_files.without_main):
        yield AuditFinding("missing-main", "error", file, NO_MAIN)


def misplaced_files(suite: Suite) -> Iterator[AuditFinding]:
    for file in suite.sglang_files.misplaced:
        message = (
            "run_suite.py stops every suite at a file here that is not of its own kind; "
            f"move it to {file.removeprefix('test/')}"
        )
        yield AuditFinding("misplaced", "error", file, message)


def ignored_arguments(suite: Suite) -> Iterator[AuditFinding]:
    for each in suite.sglang_files.registrations:
        for name in each.ignored:
            effect = "it counts as not given"
            if name == "disabled":
                effect = "the test stays enabled"
            message = f"line {each.line}: {name}= is not a literal, so {effect}"
            yield AuditFinding("not-a-literal", "error", each.file, message)
