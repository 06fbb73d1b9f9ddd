"""End a test when its server is lost, whatever the test is blocked in."""

import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import pytest

from harness.core.errors import HarnessError
from harness.runtime.watchdog.watchdog import TICK_S
from harness.serving.live_server import DEATH_NOTICE_S, LiveServer
from harness.serving.server import Server, live_of
from harness.suites.plugin.context import Context, launch_of
from harness.suites.plugin.servers import Servers
from harness.suites.plugin.unittest_nodes import RegisteredCase, VariantMethod

# One that neither tests nor pytest-timeout are likely to use.
_LOSS_SIGNAL = signal.SIGRTMIN + 3


class _ServerLost(BaseException):
    """Not an Exception, so that a test's retry loop does not swallow it."""


class ServerLoss:
    def __init__(self, context: Context, servers: Servers) -> None:
        self._context, self._servers = context, servers

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if not (server := self._servers.server_of(launch_of(item))):
            return (yield)
        if isinstance(item, VariantMethod):
            server.check_alive()  # pytest_pyfunc_call is not called for it
        with _ended_by_loss(server):
            yield
        if isinstance(item, VariantMethod) and item.has_held_errors:
            _replace_errors_by_loss(item, server)
        else:
            server.check_alive(2 * TICK_S)  # it may have died under a test that did not notice
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        is_later = _is_set_up_after_server(request.node)
        may_use = fixturedef.argname != "server" and (is_later or "server" in fixturedef.argnames)
        if not may_use or not isinstance(server := request.getfixturevalue("server"), Server):
            return (yield)
        with _ended_by_loss(live_of(server)):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        server = self._servers.server_of(launch_of(item))
        if not server or self._context.option.moe_keep_server:  # which is the user's to end
            return (yield)
        has_failed_a_test = server.is_known_lost
        # pytest goes on with the teardown after this one, and a retry loop does not catch it.
        with _interrupted_on_loss(server, pytest.fail.Exception("the server is lost")):
            yield
        if not has_failed_a_test:
            server.check_alive()
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> None:
        if server := self._servers.server_of(launch_of(pyfuncitem)):
            server.check_alive()


def _is_set_up_after_server(node: object) -> bool:
    """True of all that has a function's scope, and of `setUpClass`."""
    if isinstance(node, RegisteredCase):
        return node.uses_server
    return isinstance(node, pytest.Item) and launch_of(node) is not None


def _replace_errors_by_loss(method: VariantMethod, server: LiveServer) -> None:
    """What `_ended_by_loss` does for a function, for the errors that unittest has caught."""
    try:
        server.check_alive(DEATH_NOTICE_S)
    except HarnessError:
        method.drop_held_errors()
        raise


@contextmanager
def _ended_by_loss(server: LiveServer) -> Iterator[None]:
    try:
        with _interrupted_on_loss(server, _ServerLost()):
            yield
    except (_ServerLost, Exception, pytest.fail.Exception, pytest.skip.Exception):
        server.check_alive(DEATH_NOTICE_S)  # its verdict says more than a dropped connection
        raise


@contextmanager
def _interrupted_on_loss(server: LiveServer, error: BaseException) -> Iterator[None]:
    """A signal breaks into whatever the test is blocked in."""
    thread, is_armed = threading.current_thread(), True
    if thread is not threading.main_thread():  # then only the kill frees it
        yield
        return

    def interrupt(number: int, frame: object) -> None:
        if is_armed:
            raise error

    outer = signal.signal(_LOSS_SIGNAL, interrupt)
    try:
        with server.on_server_lost(lambda: signal.pthread_kill(thread.ident or 0, _LOSS_SIGNAL)):
            yield
    finally:
        is_armed = False
        if callable(outer):  # else ours stays: a late signal must not kill us
            signal.signal(_LOSS_SIGNAL, outer)
