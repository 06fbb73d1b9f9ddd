"""Collect each method of a `unittest.TestCase` that uses the server once for each variant.

pytest parametrizes no such method and has no hook for it, so this file extends its private classes.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pytest
from _pytest.unittest import TestCaseFunction, UnitTestCase

from harness.suites.plugin.context import launch_of
from harness.suites.plugin.server_attribute import expects_server
from harness.suites.plugin.servers import SERVERS


class RegisteredCase(UnitTestCase):
    """A TestCase of a registered file. Unless it uses the server, it is as pytest collects it."""

    uses_server = False

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        collected = list(super().collect())
        methods = [each for each in collected if isinstance(each, TestCaseFunction)]
        fixtures = {fixture.func for method in methods for fixture in _fixtures_of(method)}
        self.uses_server = any(map(_requests_server, methods)) or expects_server(self.obj, fixtures)
        if not self.uses_server:
            return collected
        self.add_marker(pytest.mark.usefixtures("server"))
        return [test for method in methods for test in self._for_each_variant(method)]

    def _for_each_variant(self, method: TestCaseFunction) -> Iterator["VariantMethod"]:
        for function in self._genfunctions(method.name, _takes_server):
            test = VariantMethod.from_parent(
                self,
                name=function.name,
                originalname=method.name,
                callspec=function.callspec,
                keywords={function.callspec.id: True},
            )
            # unittest would skip only after the fixtures, and so after the server's start.
            for owner in (self.obj, method.obj):
                if getattr(owner, "__unittest_skip__", False):
                    reason = getattr(owner, "__unittest_skip_why__", "")
                    test.add_marker(pytest.mark.skip(reason=reason))
            yield test


class VariantMethod(TestCaseFunction):
    """Its name has the variant in it, where pytest's own class expects the method's name."""

    def _getinstance(self) -> Any:
        return self.cls(self.originalname)

    def runtest(self) -> None:
        name, self.name = self.name, self.originalname
        try:
            super().runtest()
        finally:
            self.name = name

    @property
    def failfast(self) -> bool:  # type: ignore[override]
        """unittest asks after a failed `subTest`. The next would only wait for a lost server."""
        server = self.config.stash[SERVERS].server_of(launch_of(self))
        return bool(server and server.is_known_lost)

    @property
    def has_held_errors(self) -> bool:
        """unittest raises no failure or skip. pytest holds them, and reports them first."""
        return bool(self._excinfo)

    def drop_held_errors(self) -> None:
        self._excinfo = None


def _takes_server(self: object, server: object) -> None:
    """pytest parametrizes this in a method's place, as it would any test that takes `server`."""


def _fixtures_of(method: TestCaseFunction) -> Iterator[pytest.FixtureDef[object]]:
    for definitions in method._fixtureinfo.name2fixturedefs.values():
        yield from definitions


def _requests_server(method: TestCaseFunction) -> bool:
    """A project's own fixture of this name counts only if it builds on ours."""
    definitions: Sequence[pytest.FixtureDef[object]]
    definitions = method._fixtureinfo.name2fixturedefs.get("server", ())
    return bool(definitions) and all("server" in each.argnames for each in definitions[1:])
