"""SGLang's own files: each is parsed whole, and its servers are discovered and planned."""

from contextlib import suppress
from dataclasses import dataclass, field

from packaging.version import Version

from harness.core.errors import HarnessError, InputError
from harness.core.flags import Flags
from harness.core.records import Fraction
from harness.core.runner import Runner
from harness.engines.memory.forecast import Forecast
from harness.results.history.store import History
from harness.runtime.host.leases import Leases
from harness.runtime.options import RunOptions
from harness.serving.resolved_launch import resolve
from harness.suites.audit.outlook import Outlook, outlook_of
from harness.suites.catalog import Catalog
from harness.suites.sglang.discovery.discoverer import NAMES_NO_SERVER, STARTED_NO_SERVER
from harness.suites.sglang.discovery.findings import FoundServer
from harness.suites.sglang.discovery.trace import UNKNOWN
from harness.suites.sglang.launches import launch_on, why_not_alone
from harness.suites.sglang.parts import FilePart
from harness.suites.sglang.registration import (
    FileRegistration,
    parse,
    registrations_in,
    runs_its_tests,
)


@dataclass(frozen=True)
class SglangCase:
    id: str
    runner: str
    forecast: Forecast
    fraction: Fraction
    outlook: Outlook


@dataclass
class SglangFiles:
    registrations: list[FileRegistration] = field(default_factory=list)  # the selected ones
    broken: dict[str, str] = field(default_factory=dict)  # the error, by file
    unregistered: list[str] = field(default_factory=list)
    misplaced: list[str] = field(default_factory=list)  # our files among them
    without_main: set[str] = field(default_factory=set)
    flags: dict[str, Flags] = field(default_factory=dict)  # by the id of each selected server
    ids: dict[str, set[str]] = field(default_factory=dict)  # of all servers, by file
    parts: dict[str, FilePart] = field(default_factory=dict)  # by the id of each selected server
    cases: list[SglangCase] = field(default_factory=list)
    outlooks: list[Outlook] = field(default_factory=list)  # with a forecast or without
    stale_locks: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # by id and runner
    unread: dict[str, str] = field(default_factory=dict)  # files that may start a server unseen
    unplanned: dict[str, str] = field(default_factory=dict)  # found, but with no config or profile


@dataclass(frozen=True)
class Surveyor:
    catalog: Catalog
    version: Version | None
    fetches_configs: bool = False
    history: History | None = None

    def survey(self) -> SglangFiles:
        catalog, files = self.catalog, self._read_files()
        catalog.leave_out(files.broken)
        on_cuda = [r for r in files.registrations if r.backend == "cuda" and r.disabled is None]
        for part in catalog.sglang_parts:
            if not (selected := [each for each in on_cuda if each.file == part.file]):
                continue
            files.ids[part.file] = {server.id for server in part.findings.servers}
            if part.findings.why_none not in ("", NAMES_NO_SERVER, STARTED_NO_SERVER):
                files.unread[part.file] = part.findings.why_none
            for server in part.servers:
                files.parts[server.id] = part
                if server.command.model:  # else it is a router
                    self._plan(server, selected, files)
        return files

    def _read_files(self) -> SglangFiles:
        tree = self.catalog.tree
        files = SglangFiles(unregistered=list(tree.unregistered), misplaced=tree.misplaced)
        for file, source in tree.sources.items():
            try:
                registrations = registrations_in(module := parse(source, file), file)
            except InputError as error:
                files.broken[file] = str(error)
                continue
            if not registrations:
                files.unregistered.append(file)
            selected = list(filter(self.catalog.selects, registrations))
            files.registrations += selected
            if any(each.disabled is None for each in selected) and not runs_its_tests(module):
                files.without_main.add(file)
        return files

    def _plan(
        self, server: FoundServer, selected: list[FileRegistration], files: SglangFiles
    ) -> None:
        files.flags[server.id] = server.command.flags
        for machine in server.machines:
            wanted = (each for each in selected if each.line in machine.registered_at)
            if not (registration := next(wanted, None)):
                continue
            if not machine.runner:
                files.unplanned[server.id] = "no runner profile for its suite"
            elif self.catalog.args.moe_runner in (None, machine.name):
                try:
                    self._plan_on(machine.runner, server, registration, files)
                except HarnessError as error:
                    files.unplanned[server.id] = str(error)

    def _plan_on(
        self, runner: Runner, server: FoundServer, file: FileRegistration, files: SglangFiles
    ) -> None:
        settings = [*server.command.words, *(f"{k}={v}" for k, v in server.env.items())]
        if any(UNKNOWN in setting for setting in settings):
            raise InputError("one of its settings is known only when it runs")
        root = self.catalog.tree.root
        # No GPUs, so that the profile's card counts and not this machine's.
        options = RunOptions(root, root, runner, [], Leases(root, 0))
        resolved = resolve(launch_on(runner, server, file), options)
        if self.fetches_configs:
            with suppress(HarnessError):  # it is reported as still missing
                resolved.weights.confirmed_architecture()
        can_run_alone = not (server.why_out_of_reach or why_not_alone(server))
        files.outlooks.append(
            outlook := outlook_of(resolved, self.version, self.history, can_run_alone)
        )
        choice = outlook.choice
        if choice.lock_changes:
            files.stale_locks[server.id, runner.name] = choice.lock_changes
        if not resolved.weights.known_architecture():
            hint = "" if self.fetches_configs else "; try --fetch-configs"
            raise InputError(f"the model's config is neither shipped nor on disk{hint}")
        if not choice.forecast:
            raise InputError(choice.why_no_forecast)
        files.cases.append(
            SglangCase(server.id, runner.name, choice.forecast, choice.fraction, outlook)
        )
