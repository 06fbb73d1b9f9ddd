"""What the rules look at: every launch on every runner, with its fraction and its forecast."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from harness.core.errors import HarnessError, InputError
from harness.core.flags import Flags
from harness.core.lock import LockEntry, lock_file, read_lock
from harness.core.quarantine import Quarantine
from harness.core.registration import Launch
from harness.core.runner import Runner, load_runners, runner_named
from harness.results.history.store import History
from harness.runtime.host.leases import Leases
from harness.runtime.options import RunOptions
from harness.serving.eligibility import check_possible
from harness.serving.fraction import Choice
from harness.serving.resolved_launch import ResolvedLaunch, resolve
from harness.suites.audit.outlook import Outlook, outlook_of
from harness.suites.audit.sglang_files import SglangFiles, Surveyor
from harness.suites.catalog import Catalog
from harness.suites.sglang.workflows import WorkflowJob, read_jobs


@dataclass(frozen=True)
class AuditCase:
    """One launch on one runner."""

    launch: Launch
    runner: Runner
    flags: Flags
    outlook: Outlook | None  # None: `run` would refuse it
    refusal: str = ""

    @property
    def choice(self) -> Choice | None:
        return self.outlook.choice if self.outlook else None


@dataclass(frozen=True)
class Suite:
    root: Path
    runners: Mapping[str, Runner]  # every profile
    launches: list[Launch]  # the disabled ones too
    cases: list[AuditCase]
    locks: dict[str, dict[str, LockEntry]]  # by audited runner, then by launch id
    version: Version | None
    sglang_files: SglangFiles = field(default_factory=SglangFiles)
    jobs: list[WorkflowJob] | None = None  # of its workflows, if it has any

    @cached_property
    def quarantine(self) -> Quarantine:
        return Quarantine.of_project(self.root)

    @property
    def is_empty(self) -> bool:
        return not (self.launches or self.sglang_files.registrations)

    @property
    def outlooks(self) -> list[Outlook]:
        """Of our own tests' launches, and then of those in SGLang's files."""
        ours = [case.outlook for case in self.cases if case.outlook]
        return ours + self.sglang_files.outlooks


def survey_catalog(
    catalog: Catalog, version: Version | None, fetches_configs: bool, history: History | None = None
) -> Suite:
    tree, only_runner = catalog.tree, catalog.args.moe_runner
    root = tree.root
    launches: Iterable[Launch] = []
    if collected := catalog.collected:
        root, launches = collected.context.config.rootpath, collected.tests
    runners, jobs = load_runners(root), read_jobs(root)
    if only_runner:
        runner_named(only_runner, runners)
    suite = survey(launches, root, runners, version, only_runner, fetches_configs, history)
    files = Surveyor(catalog, version, fetches_configs, history).survey()
    return replace(suite, sglang_files=files, jobs=jobs)


def survey(
    launches: Iterable[Launch],
    root: Path,
    runners: Mapping[str, Runner],
    version: Version | None,
    only_runner: str | None = None,
    fetches_configs: bool = False,
    history: History | None = None,
) -> Suite:
    launches, cases = list(launches), []
    audited = list(runners)
    if only_runner:
        audited = [only_runner]
    locks = {name: read_lock(lock_file(root, name)) for name in audited}
    # No GPUs, so that the profile's card counts and not this machine's.
    machines = {
        name: RunOptions(root, root, runners[name], [], Leases(root, 0)) for name in audited
    }
    for launch in (launch for launch in launches if not launch.registration.disabled):
        for options in (machines[name] for name in launch.runners if name in machines):
            resolved = resolve(launch, options)
            if fetches_configs:
                with suppress(HarnessError):  # a rule reports the config that is still missing
                    resolved.weights.confirmed_architecture()
            cases += _cases(resolved, runners, version, history)
    return Suite(root, runners, launches, cases, locks, version)


def _cases(
    resolved: ResolvedLaunch,
    runners: Mapping[str, Runner],
    version: Version | None,
    history: History | None,
) -> list[AuditCase]:
    """One for each of its servers, or one for its refusal."""
    runner = resolved.options.runner
    try:
        check_possible(resolved, runners)
    except InputError as error:
        return [AuditCase(resolved.launch, runner, resolved.flags, None, str(error))]
    return [
        AuditCase(server.launch, runner, server.flags, outlook_of(server, version, history))
        for server in resolved.servers
    ]
