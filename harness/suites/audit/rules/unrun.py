"""Suites that no workflow runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from harness.core.registration import SMOKE_SUITE
from harness.suites.audit.finding import AuditFinding, Severity
from harness.suites.audit.suite import Suite

RUN_BY_HAND = (SMOKE_SUITE, "manual")


def unrun_suites(suite: Suite) -> Iterator[AuditFinding]:
    theirs = ((r.suite, r.file) for r in suite.theirs.registrations if r.disabled is None)
    yield from _unrun(suite, theirs, "error")
    # A project may run ours from a script, or from another CI.
    ours = ((case.launch.registration.suite, case.launch.file) for case in suite.cases)
    yield from _unrun(suite, (pair for pair in ours if pair[0] not in RUN_BY_HAND), "warning")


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
