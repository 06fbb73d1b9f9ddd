"""What the plugin's parts share in one pytest process. Nothing is looked up before it is needed."""

import os
from functools import cached_property
from pathlib import Path

import pytest

from harness.core.check_results import CheckResults
from harness.core.errors import InputError
from harness.core.paths import shipped
from harness.core.progress import Progress
from harness.core.quarantine import Quarantine
from harness.core.records import Mode
from harness.core.registration import Launch, Registration
from harness.core.runner import Runner, load_runners
from harness.results.runs.claim import claim_out_folder
from harness.runtime.options import RunOptions
from harness.serving.external import ExternalServer
from harness.suites.plugin import MARKER
from harness.suites.plugin.choices import out_folder, settings_from
from harness.suites.plugin.collection_paths import covers_folder
from harness.suites.plugin.loader import OUT, channel_folder
from harness.suites.plugin.xdist_channel import XdistChannel

CONTEXT = pytest.StashKey["Context"]()


class Context:
    def __init__(self, config: pytest.Config, run_id: str) -> None:
        self.config, self.option = config, config.option
        from_controller = getattr(config, "workerinput", {})
        self.is_worker = bool(from_controller)
        self.out = Path(from_controller.get(OUT) or out_folder(self.option, config.rootpath))
        self.is_ours = _is_a_run_of_ours(config)
        runs_nothing = self.option.collectonly or self.option.moe_dry_run or self.option.help
        self.owns_results = self.is_ours and not (self.is_worker or runs_nothing)
        if self.owns_results:
            try:
                self.out = claim_out_folder(self.out, is_chosen=bool(self.option.moe_out))
            except InputError as error:
                raise pytest.UsageError(str(error)) from None
        self.channel = XdistChannel(channel_folder(self.out, run_id))
        self.progress = Progress()
        self.check_results = CheckResults()
        self.external: ExternalServer | None = None  # set once the tests are known
        self._launches: dict[Path, list[Launch]] = {}

    @cached_property
    def runners(self) -> dict[str, Runner]:
        return load_runners(self.config.rootpath)

    @cached_property
    def options(self) -> RunOptions:
        return settings_from(self.option, self.config.rootpath, self.out, self.runners)

    @cached_property
    def quarantine(self) -> Quarantine:
        return Quarantine.of_project(self.config.rootpath)

    @property
    def mode(self) -> Mode:
        return self.external.mode if self.external else self.options.mode

    def launches_of(self, node: pytest.Item | pytest.Collector) -> list[Launch]:
        """The launches of the node's file; none if it is not registered."""
        module = node.getparent(pytest.Module)
        marks = list(node.iter_markers(MARKER))
        if not module or not marks:
            return []
        if len(marks) > 1 or marks[0] not in module.own_markers:
            raise InputError("a file registers once, as `pytestmark = register(...)`")
        if module.path not in self._launches:
            registration: Registration = marks[0].args[0]
            file = self.relative_name(module.path)
            launches = [Launch(file, registration, variant) for variant in registration.variants]
            if self.option.moe_solo:  # which judges one role at a time
                launches = [server for launch in launches for server in launch.servers]
            self._launches[module.path] = launches
        return self._launches[module.path]

    def relative_name(self, path: Path) -> str:
        """The shipped smoke test goes by the name it has in the harness's own checkout."""
        if path.is_relative_to(shipped("registered")):
            return os.path.relpath(path, shipped(""))
        return os.path.relpath(path, self.config.rootpath)


def _is_a_run_of_ours(config: pytest.Config) -> bool:
    """As far as the arguments show. A run of a project's other tests must leave out/ alone."""
    option = config.option
    names_ours = covers_folder(config, config.rootpath / "registered")
    return bool(names_ours or option.moe_registered_only or option.moe_out or option.moe_suite)


def launch_of(item: pytest.Item) -> Launch | None:
    """The launch whose server the test uses."""
    if not hasattr(item, "callspec"):
        return None
    value = item.callspec.params.get("server")
    return value if isinstance(value, Launch) else None
