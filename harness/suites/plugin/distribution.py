"""The hooks of xdist's controller, which collects nothing itself but records every result."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from harness.suites.plugin.arguments import DEFAULT_OUT
from harness.suites.plugin.loader import OUT, RUN_ID, Loader, channel_folder

if TYPE_CHECKING:
    from harness.suites.plugin.scheduling import LaunchScheduling


class Distribution:
    def __init__(self, config: pytest.Config, loader: Loader) -> None:
        self._loader = loader
        self._out: Path = config.rootpath / DEFAULT_OUT
        if loader.parts:
            self._out = loader.parts.context.out

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput |= {RUN_ID: self._loader.run_id, OUT: str(self._out)}

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        # A worker that has found registered tests writes here before it reports to xdist.
        if not channel_folder(self._out, self._loader.run_id).exists():
            return

        from harness.suites.plugin.xdist_channel import Manifest

        parts = self._loader.load()
        manifest = parts.preflight.manifest = parts.context.channel.read(Manifest) or Manifest()
        if manifest.refusal:
            raise pytest.UsageError(manifest.refusal)
        parts.session.begin()

    # xdist asks before any worker has collected, so every run gets this scheduler.
    def pytest_xdist_make_scheduler(
        self, config: pytest.Config, log: object
    ) -> "LaunchScheduling | None":
        if config.option.dist in ("each", "loadfile"):  # neither splits a file
            return None

        from harness.suites.plugin.scheduling import LaunchScheduling

        return LaunchScheduling(config, log, self._launch_of)

    def _launch_of(self, test: str) -> str | None:
        if not self._loader.parts:
            return None
        return self._loader.parts.preflight.manifest.launches.get(test)
