"""Which tests a run is about: paths, launch ids, suites and variants."""

import os
import unittest
from collections.abc import Generator
from pathlib import Path

import pytest

from harness.core.errors import InputError, suggest
from harness.core.paths import shipped
from harness.core.registration import Launch
from harness.suites.plugin.collection_paths import LAUNCH_ID, paths_to_collect, without_variant
from harness.suites.plugin.context import Context, launch_of
from harness.suites.plugin.marker import NEEDS_REGISTRATION, register
from harness.suites.plugin.server_attribute import expects_server


class LaunchSelection:
    def __init__(self, context: Context) -> None:
        self._context, self._option = context, context.option
        self._folder = context.config.invocation_params.dir
        self._args: list[str] = []
        self.suites: set[str] = set()  # all that were collected, chosen or not
        self._variants: dict[Path, set[str]] = {}  # of each file that has tests
        self._unregistered: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        config = session.config
        self._args = self._option.file_or_dir
        config.args = paths_to_collect(self._option, config.rootpath) or config.args

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> pytest.Module | None:
        if not module_path.is_relative_to(shipped("registered")):
            return None
        name = self._context.relative_name(module_path)
        return pytest.Module.from_parent(parent, path=module_path, nodeid=name)

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        launches = self._context.launches_of(metafunc.definition)
        if launches and launches[0].registration.has_model and "server" in metafunc.fixturenames:
            names = [launch.variant.name for launch in launches]
            metafunc.parametrize("server", launches, ids=names, indirect=True, scope="module")

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None]:
        for item in items:
            variants = self._variants.setdefault(item.path, set())
            for launch in self._context.launches_of(item):
                self.suites.update(launch.registration.suites)
                variants.update(launch.names)
        if unwanted := {item for item in items if not self.wants(item, launch_of(item))}:
            self._unregistered = sorted(
                item.nodeid for item in unwanted if self._lacks_registration(item)
            )
            config.hook.pytest_deselected(items=list(unwanted))
            items[:] = [item for item in items if item not in unwanted]
        yield
        # Last, after any plugin that reorders tests: a launch that is split starts twice.
        position: dict[Launch | pytest.Item, int] = {}
        for item in items:
            position.setdefault(launch_of(item) or item, len(position))
        items.sort(key=lambda item: position[launch_of(item) or item])

    def check_names(self) -> None:
        """A mistyped name is an error, or the run would leave tests out without saying so."""
        if self._unregistered:
            raise InputError(f"{self._unregistered[0]}: {NEEDS_REGISTRATION}")
        for match in filter(None, map(LAUNCH_ID.fullmatch, self._args)):
            if (known := self._variants.get(self._absolute(match["path"]))) is not None:
                _check_variant(match["variant"], known, f"{match['path']}: ")
        for name in self._option.moe_variant or []:
            _check_variant(name, set().union(*self._variants.values()))

    def _lacks_registration(self, item: pytest.Item) -> bool:
        could_register = getattr(getattr(item, "module", None), "register", None) is register
        if not could_register or self._context.launches_of(item):
            return False
        cls = getattr(item, "cls", None)
        if cls and issubclass(cls, unittest.TestCase) and expects_server(cls):
            return True
        return "server" in getattr(item, "fixturenames", ())

    def _absolute(self, path: str) -> Path:
        return Path(os.path.normpath(self._folder / path))

    def wants(self, item: pytest.Item, launch: Launch | None) -> bool:
        """`launch` is the test's own, or a role of that."""
        option = self._option
        if not (launches := self._context.launches_of(item)):
            is_filtered = option.moe_registered_only or option.moe_suite or option.moe_variant
            return not is_filtered
        suites = set(launches[0].registration.suites)
        if option.moe_suite and suites.isdisjoint(option.moe_suite.split(",")):
            return False
        if option.moe_variant and not (launch and {*launch.names} & {*option.moe_variant}):
            return False
        if option.moe_only_launch and (launch or launches[0]).id not in option.moe_only_launch:
            return False
        has_launch_ids = any(map(LAUNCH_ID.fullmatch, self._args))
        return not has_launch_ids or any(self._covers(arg, item, launch) for arg in self._args)

    def _covers(self, arg: str, item: pytest.Item, launch: Launch | None) -> bool:
        match = LAUNCH_ID.fullmatch(arg)
        path, _, name = without_variant(arg).partition("::")
        if not item.path.is_relative_to(self._absolute(path)):
            return False
        if match:
            return launch is not None and match["variant"] in launch.names
        own_name = item.nodeid.partition("::")[2]
        return not name or own_name == name or own_name.startswith((f"{name}[", f"{name}::"))


def _check_variant(name: str, known: set[str], where: str = "") -> None:
    if name not in known:
        raise InputError(f"{where}no variant is named {name}; {suggest(name, known)}")
