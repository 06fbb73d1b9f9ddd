"""Give a `unittest.TestCase` the server, and set the class up once for each variant."""

import inspect
import traceback
from collections.abc import Generator
from functools import partial
from typing import Any

import pytest
from _pytest.unittest import UnitTestCase

from harness.suites.plugin.context import Context
from harness.suites.plugin.unittest_nodes import RegisteredCase

_HOW_TO_ASK = (
    'mark the class with `@pytest.mark.usefixtures("server")` to be given the harness\'s server'
)
_TAKES_NO_FIXTURE = "a TestCase's method takes no fixture, so use `self.server`"


class UnittestCases:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._server_request: pytest.FixtureRequest | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, name: str, obj: object
    ) -> Generator[None, object, object]:
        node = yield
        if type(node) is not UnitTestCase:
            return node
        launches = self._context.launches_of(collector)
        if not (launches and launches[0].registration.has_model):
            return node
        return RegisteredCase.from_parent(collector, name=name, obj=obj)

    # pytest runs `setUpClass` as a fixture of the class, and so after the module's `server`.
    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object], request: Any) -> None:
        if fixturedef.argname == "server":
            self._server_request = request
            return
        node = request.node
        if not (isinstance(node, RegisteredCase) and node.uses_server and self._server_request):
            return
        # pytest would keep the class set up if the next variant begins with it.
        self._server_request.addfinalizer(partial(fixturedef.finish, request))
        if inspect.getattr_static(node.obj, "server", None) is None:
            patch = pytest.MonkeyPatch()
            patch.setattr(node.obj, "server", request.getfixturevalue("server"), raising=False)
            request.addfinalizer(patch.undo)  # the class's first fixture is the last to end

    # After pytest has put the error that unittest caught into `call`, and before it is worded.
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if not (call.excinfo and isinstance(item.parent, RegisteredCase)):
            return
        error = call.excinfo.value
        if advice := _advice_on(error, item.parent.obj):
            error.args = (f"{error}; {advice}",)


def _advice_on(error: BaseException, cls: type) -> str | None:
    if isinstance(error, AttributeError) and error.name == "server":
        is_about_class = error.obj is cls or isinstance(error.obj, cls)
        if is_about_class and _HOW_TO_ASK not in str(error):  # `setUpClass` fails every test
            return _HOW_TO_ASK
    if isinstance(error, TypeError) and str(error).endswith("positional argument: 'server'"):
        # No frame is the user's if it was unittest that made the call.
        frames = traceback.walk_tb(error.__traceback__)
        if all("__unittest" in frame.f_globals for frame, _ in frames):
            return _TAKES_NO_FIXTURE
    return None
