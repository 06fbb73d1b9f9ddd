"""Under pytest-xdist, send all of a launch's tests to one worker."""

from collections.abc import Callable, Mapping
from typing import Any

import pytest
from xdist.scheduler import LoadScopeScheduling

from harness.suites.plugin.context import OUT, RUN_ID, Context
from harness.suites.plugin.preflight import Preflight
from harness.suites.plugin.xdist_channel import Manifest


class LaunchScheduling(LoadScopeScheduling):  # type: ignore[misc]
    def __init__(
        self, config: pytest.Config, log: object, launches: Callable[[], Mapping[str, str | None]]
    ) -> None:
        super().__init__(config, log)
        self._launches = launches

    def remove_node(self, node: object) -> str | None:
        """xdist would give a test that killed its worker to the next, and each starts a server."""
        units = self.assigned_work[node].values()
        unfinished = [(unit, test) for unit in units for test in unit if not unit[test]]
        for unit, test in unfinished[:1]:
            unit[test] = True
        super().remove_node(node)
        return str(unfinished[0][1]) if unfinished else None

    def _split_scope(self, nodeid: str) -> str:
        if launch := self._launches().get(nodeid):
            return launch
        # Other tests keep the grouping that was asked for.
        if self.config.option.dist == "loadscope":
            return str(super()._split_scope(nodeid))
        has_group = self.config.option.dist == "loadgroup" and nodeid.rfind("@") > nodeid.rfind("]")
        return nodeid.rpartition("@")[2] if has_group else nodeid


class Distribution:
    def __init__(self, context: Context, preflight: Preflight) -> None:
        self._context, self._preflight = context, preflight

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput |= {RUN_ID: self._context.run_id, OUT: str(self._context.out)}

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self._preflight.manifest = self._context.board.read(Manifest) or Manifest()
        if self._preflight.manifest.refusal:
            raise pytest.UsageError(self._preflight.manifest.refusal)

    def pytest_xdist_make_scheduler(
        self, config: pytest.Config, log: object
    ) -> LaunchScheduling | None:
        if config.option.dist in ("each", "loadfile"):  # neither splits a file
            return None
        return LaunchScheduling(config, log, lambda: self._preflight.manifest.launches)
