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
    launches = (case.launch for case in suite.cases)
    members = ((name, launch.file) for launch in launches for name in launch.registration.suites)
    yield from _unrun(suite, (pair for pair in members if pair[0] not in RUN_BY_HAND), "warning")


def _unrun(
    suite: Suite, members: Iterable[tuple[str, str]], severity: Severity
) -> Iterator[AuditFinding]:
    if suite.jobs is None:
        return
    named, files = frozenset[str]().union(*(job.words for job in suite.jobs)), defaultdict(set)
    for name, file in members:
        files[name].add(file)
    run_files = {file for name in files.keys() & named for file in files[name]}
    for name in files.keys() - named:
        count, example = len(files[name]), min(files[name])
        message = f"no workflow runs its {count} file(s), such as {example}"
        if files[name] & run_files:
            example = min(files[name] - run_files, default=example)
            message = (
                f"no workflow runs this suite of {count} file(s), such as {example}; "
                f"other suites run {len(files[name] & run_files)} of them"
            )
        yield AuditFinding("unrun-suite", severity, name, message)
