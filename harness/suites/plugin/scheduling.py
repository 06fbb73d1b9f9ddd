"""An xdist scheduler that sends all of a launch's tests to one worker."""

from collections.abc import Callable, Sequence

import pytest
from xdist.scheduler import LoadScopeScheduling


class LaunchScheduling(LoadScopeScheduling):  # type: ignore[misc]
    def __init__(
        self, config: pytest.Config, log: object, launch_of: Callable[[str], str | None]
    ) -> None:
        super().__init__(config, log)
        self._launch_of = launch_of
        self._groups: dict[str, str | None] = {}

    def add_node_collection(
        self, node: object, tests: Sequence[str], groups: Sequence[str | None] | None = None
    ) -> None:
        """xdist 3.9 passes each test's `xdist_group` here. Older ones append it to the id."""
        if groups:
            self._groups = dict(zip(tests, groups, strict=True))
        super().add_node_collection(node, tests)

    def remove_node(self, node: object) -> str | None:
        """xdist would give a test that killed its worker to the next, and each starts a server."""
        units = self.assigned_work[node].values()
        unfinished = [(unit, test) for unit in units for test in unit if not unit[test]]
        if not unfinished:
            super().remove_node(node)
            return None
        unit, crashed = unfinished[0]
        unit[crashed] = True
        super().remove_node(node)
        return str(crashed)

    # Private, but xdist's own schedulers override it, and `xdist_group` would force one --dist.
    def _split_scope(self, nodeid: str) -> str:
        if launch := self._launch_of(nodeid):
            return launch
        # Other tests keep the grouping that was asked for.
        if group := self._groups.get(nodeid):
            return group
        if self.config.option.dist == "loadscope":
            return str(super()._split_scope(nodeid))
        if self.config.option.dist == "loadgroup" and nodeid.rfind("@") > nodeid.rfind("]"):
            return nodeid.rpartition("@")[2]
        return nodeid
