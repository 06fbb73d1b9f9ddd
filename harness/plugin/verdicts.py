"""End a test when its server is doomed, and make each report say why a test failed."""

import os
import signal
import threading
import traceback
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager

import pytest

from harness.diagnose.diagnosis import DiagnosedError, failure_diagnoser
from harness.diagnose.signature import Signature
from harness.plugin.context import Context, launch_of
from harness.plugin.finding import Finding
from harness.plugin.servers import Servers
from harness.serving.server import DEATH_NOTICE_S, Server
from harness.spec.errors import HarnessError, InfrastructureError, ServerError
from harness.spec.records import Diagnosis
from harness.spec.secrets import Secrets
from harness.watchdog.watchdog import TICK_S

# One that neither tests nor pytest-timeout are likely to use.
_DOOM_SIGNAL = signal.SIGRTMIN + 3


class _Doomed(BaseException):
    """Not an Exception, so that a test's retry loop does not swallow it."""


class Verdicts:
    def __init__(self, context: Context, servers: Servers) -> None:
        self._context, self._servers = context, servers

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if not (server := _server_of(item)):
            return (yield)
        with _ended_by_doom(server):
            yield
        server.check_alive(2 * TICK_S)  # it may have died under a test that did not notice
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        # Whatever has a function's scope is set up after the server.
        is_later = isinstance(request.node, pytest.Item) and launch_of(request.node)
        may_use = fixturedef.argname != "server" and (is_later or "server" in fixturedef.argnames)
        if not may_use or not isinstance(server := request.getfixturevalue("server"), Server):
            return (yield)
        with _ended_by_doom(server):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        server = self._servers.server_of(launch_of(item))
        # A known loss has failed a test already, and a kept server is the user's to end.
        if not server or server.is_known_lost or self._context.option.moe_keep_server:
            return (yield)
        # An ordinary error, or pytest would skip the rest of the teardown.
        with _interrupted_on_doom(server, ServerError("the server is lost")):
            yield
        server.check_alive()
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> None:
        if server := _server_of(pyfuncitem):
            server.check_alive()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not (launches := self._context.launches_of(item)):
            return report
        launch, error = launch_of(item), call.excinfo and call.excinfo.value
        settings, attempts = self._context.settings, self._servers.attempts_of(launch)
        if hasattr(report, "wasxfail") and attempts and attempts[-1].state == "failed":
            report.outcome = "failed"  # a mark on a test does not excuse a lost server
            del report.wasxfail
        secrets = settings.secrets(launch or launches[0], os.environ)
        message, diagnosis = secrets.hide(_first_line(call)) if report.failed else "", None
        if report.failed and (loss := _loss_of(self._servers.server_of(launch))):
            error, message = loss, str(loss).partition("\n")[0]  # whatever came of it
        if report.failed and isinstance(error, HarnessError):
            report.longrepr = str(error)  # it explains itself; our frames would only bury that
            diagnosis = attempts[-1].diagnosis if attempts else None
        if report.failed and isinstance(error, DiagnosedError):
            diagnosis = error.diagnosis
        if report.failed and not diagnosis:
            diagnosis = _diagnose(call, message, settings.signatures)
            self._servers.record_failed_test(launch, diagnosis)
        _hide_secrets(report, secrets)
        Finding(
            attempts=[attempt.folder for attempt in attempts],
            message=message,
            diagnosis=diagnosis,
            is_machine_at_fault=isinstance(error, InfrastructureError),
        ).attach_to(report)
        return report


def _server_of(item: pytest.Item) -> Server | None:
    server = getattr(item, "funcargs", {}).get("server")
    return server if isinstance(server, Server) else None


def _loss_of(server: Server | None) -> HarnessError | None:
    try:
        if server:
            server.check_alive()
    except HarnessError as error:
        return error
    return None


@contextmanager
def _ended_by_doom(server: Server) -> Iterator[None]:
    try:
        with _interrupted_on_doom(server, _Doomed()):
            yield
    except (_Doomed, Exception, pytest.fail.Exception, pytest.skip.Exception):
        server.check_alive(DEATH_NOTICE_S)  # its verdict says more than a dropped connection
        raise


@contextmanager
def _interrupted_on_doom(server: Server, error: BaseException) -> Iterator[None]:
    """A signal breaks into whatever the test is blocked in."""
    thread, is_armed = threading.current_thread(), True
    if thread is not threading.main_thread():  # then only the kill frees it
        yield
        return

    def interrupt(number: int, frame: object) -> None:
        if is_armed:
            raise error

    outer = signal.signal(_DOOM_SIGNAL, interrupt)
    try:
        with server.on_doom(lambda: signal.pthread_kill(thread.ident or 0, _DOOM_SIGNAL)):
            yield
    finally:
        is_armed = False
        if callable(outer):  # else ours stays: a late signal must not kill us
            signal.signal(_DOOM_SIGNAL, outer)


def _first_line(call: pytest.CallInfo[None]) -> str:
    if not call.excinfo:
        return "expected to fail, but passed"
    error = call.excinfo.value
    is_verdict = isinstance(error, HarnessError | pytest.fail.Exception)
    return (str(error) if is_verdict else call.excinfo.exconly(tryshort=True)).partition("\n")[0]


def _diagnose(
    call: pytest.CallInfo[None], message: str, signatures: Sequence[Signature]
) -> Diagnosis:
    diagnose = failure_diagnoser(signatures)
    if call.excinfo and call.excinfo.errisinstance(AssertionError):
        # Only the code says whether two numbers are scores or speeds.
        (frame,) = traceback.format_tb(call.excinfo.tb, limit=-1)
        found = diagnose(f"{frame}E   {message}")
        if found.category in ("accuracy", "performance"):
            return found
    return diagnose(message)


def _hide_secrets(report: pytest.TestReport, secrets: Secrets) -> None:
    if isinstance(report.longrepr, tuple):
        path, line, reason = report.longrepr
        report.longrepr = path, line, secrets.hide(reason)
    elif report.longrepr and (hidden := secrets.hide(report.longreprtext)) != report.longreprtext:
        report.longrepr = hidden
    if hasattr(report, "wasxfail"):
        report.wasxfail = secrets.hide(report.wasxfail)
    report.sections = [(title, secrets.hide(text)) for title, text in report.sections]
