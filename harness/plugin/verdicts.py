"""Make each report say why its test failed."""

import os
import traceback
from collections.abc import Generator, Sequence

import pytest

from harness.diagnose.diagnosis import DiagnosedError, failure_diagnoser
from harness.diagnose.signature import Signature
from harness.plugin.context import Context, launch_of
from harness.plugin.finding import Finding
from harness.plugin.servers import Servers
from harness.serving.live_server import LiveServer
from harness.spec.errors import HarnessError, InfrastructureError
from harness.spec.records import Diagnosis
from harness.spec.secrets import Secrets


class Verdicts:
    def __init__(self, context: Context, servers: Servers) -> None:
        self._context, self._servers = context, servers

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


def _loss_of(server: LiveServer | None) -> HarnessError | None:
    try:
        if server:
            server.check_alive()
    except HarnessError as error:
        return error
    return None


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
