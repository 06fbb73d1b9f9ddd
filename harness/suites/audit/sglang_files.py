"""SGLang's own files, each parsed whole."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
from packaging.version import Version

from harness.core.architecture import Architecture
from harness.core.errors import HarnessError, InputError
from harness.core.flags import Flags, parse_flags
from harness.core.model import Model
from harness.core.records import Fraction
from harness.core.runner import Runner
from harness.engines.memory.deployment import DISPATCH_TOKENS_VARIABLE, deploy
from harness.engines.memory.forecast import Forecast, make_forecast
from harness.runtime.provision.weights import Weights
from harness.suites.sglang.launches import StaticLaunch, Unread, launches_in
from harness.suites.sglang.registration import (
    FileRegistration,
    parse,
    registrations_in,
    runs_its_tests,
)
from harness.suites.sglang.tree import SglangTree
from harness.suites.sglang.workflows import WorkflowJob

_MENTIONS_A_SERVER = re.compile(rb"launch_|start_server|[Ss]erver\w*Base|\bserve\b|Engine\(|--tp")


@dataclass(frozen=True)
class SglangCase:
    id: str
    runner: str
    forecast: Forecast

    @property
    def fraction(self) -> Fraction:
        value = self.forecast.deployment.fraction
        return Fraction(value, "test" if value else "engine default")


@dataclass
class SglangFiles:
    registrations: list[FileRegistration] = field(default_factory=list)  # the selected ones
    broken: dict[str, str] = field(default_factory=dict)  # the error, by file
    unregistered: list[str] = field(default_factory=list)
    misplaced: list[str] = field(default_factory=list)  # our files among them
    without_main: set[str] = field(default_factory=set)
    flags: dict[str, Flags] = field(default_factory=dict)  # by the id of each launch that was read
    cases: list[SglangCase] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)  # launches whose flags are not static
    unplanned: dict[str, str] = field(default_factory=dict)  # read, but with no config or profile


@dataclass(frozen=True)
class Surveyor:
    tree: SglangTree
    runners: Mapping[str, Runner]
    jobs: Sequence[WorkflowJob]
    version: Version
    only_runner: str | None = None
    fetches_configs: bool = False

    def survey(self, is_selected: Callable[[FileRegistration], bool]) -> SglangFiles:
        files = SglangFiles(
            unregistered=list(self.tree.unregistered), misplaced=self.tree.misplaced
        )
        for file, source in self.tree.sources.items():
            try:
                registrations = registrations_in(module := parse(source, file), file)
            except InputError as error:
                files.broken[file] = str(error)
                continue
            if not registrations:
                files.unregistered.append(file)
            selected = list(filter(is_selected, registrations))
            files.registrations += selected
            enabled = [each for each in selected if each.disabled is None]
            if enabled and not runs_its_tests(module):
                files.without_main.add(file)
            on_cuda = [each for each in enabled if each.backend == "cuda"]
            if not on_cuda:
                continue
            launches = list(launches_in(module, self.tree.root))
            if not launches and _MENTIONS_A_SERVER.search(source):
                files.unread[file] = "it seems to start a server, in a way that is not known"
            for launch in launches:
                if isinstance(launch, Unread):
                    files.unread.setdefault(file, f"line {launch.line}: {launch.reason}")
                else:
                    self._plan(file, launch, on_cuda, files)
        return files

    def _plan(
        self, file: str, launch: StaticLaunch, where: Sequence[FileRegistration], files: SglangFiles
    ) -> None:
        id = f"{file}:{launch.line}"
        if launch.name:
            id = f"{file}[{launch.name}]"
        files.flags[id] = launch.flags
        machines = {runner.name: runner for each in where for runner in self._machines(each)}
        if not machines:
            files.unplanned[id] = "no runner profile for its suite"
        for runner in (r for r in machines.values() if self.only_runner in (None, r.name)):
            try:
                weights = Weights(Model(launch.model), runner, self.tree.root)
                if self.fetches_configs:
                    config: Architecture | None = weights.architecture()
                else:
                    config = weights.known_architecture()
                if not config:
                    raise InputError("the model's config is neither shipped nor on disk")
                flags, env = parse_flags(runner.args) | launch.flags, runner.env | launch.env
                deployment = deploy(config, flags, env, runner, self.version)
                if deployment.dispatch_tokens and self._hides_dispatch_tokens(file, launch):
                    raise InputError(f"{DISPATCH_TOKENS_VARIABLE} is known only when it runs")
                files.cases.append(
                    SglangCase(id, runner.name, make_forecast(deployment, runner.margin_gib))
                )
            except HarnessError as error:
                files.unplanned[id] = str(error)

    def _hides_dispatch_tokens(self, file: str, launch: StaticLaunch) -> bool:
        name = DISPATCH_TOKENS_VARIABLE
        return name not in launch.env and name.encode() in self.tree.sources[file]

    def _machines(self, registration: FileRegistration) -> Iterator[Runner]:
        """Named by the registration, or else by the jobs that run its suite, or by the suite."""
        jobs = (job for job in self.jobs if registration.suite in job.words)
        if registration.runner_config:
            labels = [registration.runner_config]
        else:
            labels = [machine for job in jobs for machine in job.machines]
        for label in labels or [registration.suite]:
            if label in self.runners:
                yield self.runners[label]
            elif size := re.search(r"(\d+)-gpu-([a-z]+\d+)\b", label):  # a known card
                alike = (r for name, r in self.runners.items() if name.endswith(f"-gpu-{size[2]}"))
                if runner := next(alike, None):
                    yield msgspec.structs.replace(runner, name=size[0], gpus=int(size[1]))
