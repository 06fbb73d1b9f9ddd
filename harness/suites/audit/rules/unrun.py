"""Suites that no workflow runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from harness.core.registration import SMOKE_SUITE
from harness.suites.audit.finding import AuditFinding, Severity
from harness.suites.audit.suite import Suite

RUN_BY_HAND = (SMOKE_SUITE, "manual")


def unrun_suites(suite: Suite) -> Iterator[AuditFinding]:
    registrations = suite.sglang_files.registrations
    enabled = ((each.suite, each.file) for each in registrations if each.disabled is None)
    yield from _unrun(suite, enabled, "error")
    # Only a warning, since a project may run its launches from a script or from another CI.
    launches = ((case.launch.registration.suite, case.launch.file) for case in suite.cases)
    yield from _unrun(suite, (pair for pair in launches if pair[0] not in RUN_BY_HAND), "warning")


def _unrun(
    suite: Suite, members: Iterable[tuple[str, str]], severity: Severity
) -> Iterator[AuditFinding]:
    if suite.jobs is None:
        return
    named, files = frozenset[str]().union(*(job.words for job in suite.jobs)), defaultdict(set)
    for name, file in members:
        files[name].add(file)
    for name in files.keys() - named:
        message = f"no workflow runs its {len(files[name])} file(s), such as {min(files[name])}"
        yield AuditFinding("unrun-suite", severity, name, message)
