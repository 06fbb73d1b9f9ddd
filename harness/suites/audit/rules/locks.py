"""Lock entries that no longer describe a launch."""

import shlex
from collections.abc import Iterator

from harness.core.lock import lock_file
from harness.core.registration import Launch
from harness.suites.audit.finding import AuditFinding
from harness.suites.audit.suite import Suite


def stale_entries(suite: Suite) -> Iterator[AuditFinding]:
    stale = {(c.launch.id, c.runner.name): c.choice.lock_changes for c in suite.cases if c.choice}
    for (id, runner), changes in (stale | suite.sglang_files.stale_locks).items():
        if changes:
            remedy = f"delete the entry, or run moe-harness tune {shlex.quote(id)}"
            yield AuditFinding("stale-lock", "error", id, f"{'; '.join(changes)}\n{remedy}", runner)


def orphaned_entries(suite: Suite) -> Iterator[AuditFinding]:
    files = {launch.file for launch in suite.launches}
    # All of each file's variants, since the audit may be of only some.
    registered = {
        (server.id, runner)
        for launch in suite.launches
        for variant in launch.registration.variants
        for server in Launch(launch.file, launch.registration, variant).servers
        for runner in server.runners
    }
    for runner, entries in suite.locks.items():
        subject = str(lock_file(suite.root, runner).relative_to(suite.root))
        for launch_id in entries:
            file = launch_id.rpartition("[")[0]
            is_judged = file in files or not (suite.root / file).is_file()
            is_orphan = is_judged and (launch_id, runner) not in registered
            if discovered := suite.sglang_files.ids.get(file):
                is_orphan = launch_id not in discovered
            if is_orphan:
                message = f"{launch_id} is not registered for this runner; delete its entry"
                yield AuditFinding("orphaned-lock", "warning", subject, message, runner)
