"""Make each report say why its test failed."""

import os
import traceback
from collections.abc import Callable, Generator, Iterator
from functools import cached_property, partial
from pathlib import Path
from types import TracebackType

import pytest

from harness.core.errors import HarnessError, InfrastructureError
from harness.core.records import Diagnosis
from harness.diagnose.diagnosis import DiagnosedError, diagnose_failure
from harness.diagnose.verdict import fingerprint_of
from harness.serving.live_server import LiveServer
from harness.suites.plugin.context import Context, launch_of
from harness.suites.plugin.report_extras import ReportExtras
from harness.suites.plugin.servers import Servers


class Verdicts:
    def __init__(self, context: Context, servers: Servers) -> None:
        self._context, self._servers = context, servers

    @cached_property
    def _diagnoser(self) -> Callable[[str], Diagnosis]:
        return partial(diagnose_failure, signatures=self._context.options.signatures)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not self._context.launches_of(item):
            return report
        launch, error = launch_of(item), call.excinfo and call.excinfo.value
        attempts = self._servers.attempts_of(launch)
        if hasattr(report, "wasxfail") and attempts and attempts[-1].state == "failed":
            report.outcome = "failed"  # a mark on a test does not excuse a lost server
            del report.wasxfail
        message, diagnosis = "", None
        if report.failed:
            message = _first_line(call)
        if report.failed and (loss := _loss_of(self._servers.server_of(launch))):
            error, message = loss, str(loss).partition("\n")[0]  # the cause of the test's own error
        if report.failed and isinstance(error, HarnessError):
            report.longrepr = str(error)  # the message is enough, and our frames are noise
            if attempts:
                diagnosis = attempts[-1].diagnosis
            if not diagnosis:  # the server is healthy, so point at the test's line
                report.longrepr = "\n".join([str(error), *_lines_of_test(error, item)])
        if report.failed and isinstance(error, DiagnosedError):
            diagnosis = error.diagnosis
        if report.failed and not diagnosis:
            diagnosis = _diagnose(call, message, self._diagnoser)
            self._servers.record_failed_test(launch, diagnosis)
        ReportExtras(
            attempts=[attempt.folder for attempt in attempts],
            machine=attempts[-1].machine if attempts else None,
            options=attempts[-1].options if attempts else [],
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
    if isinstance(error, HarnessError | pytest.fail.Exception):
        return str(error).partition("\n")[0]
    return call.excinfo.exconly(tryshort=True).partition("\n")[0]


def _diagnose(
    call: pytest.CallInfo[None], message: str, diagnose: Callable[[str], Diagnosis]
) -> Diagnosis:
    if not call.excinfo or not call.excinfo.errisinstance(AssertionError):
        return diagnose(message)
    # Only the code says whether two numbers are scores or speeds.
    frames = _asserting_frame(call.excinfo.tb)
    found = diagnose(f"{frames.format()[0]}E   {message}")
    if found.category in ("accuracy", "performance"):
        return found
    found = diagnose(message)
    # Only the code tells `assert 1 == 0` from `assert 2 == 3`.
    if found.category == "unknown" or found.signature == "exception":
        statement = found.facts["statement"] = frames[0].line or ""
        found.fingerprint = fingerprint_of("unknown", str(found.fingerprint), "", statement)
    return found


def _asserting_frame(tb: TracebackType) -> traceback.StackSummary:
    """The line that called `assertEqual`, and not the one in unittest that all such calls share."""
    frames = list(traceback.walk_tb(tb))
    own = [(frame, line) for frame, line in frames if "__unittest" not in frame.f_globals]
    if own and own[-1] != frames[-1]:
        return traceback.StackSummary.extract(own[-1:])
    return traceback.extract_tb(tb, limit=-1)


def _lines_of_test(error: BaseException, item: pytest.Item) -> Iterator[str]:
    for frame in traceback.extract_tb(error.__traceback__):
        if Path(frame.filename) == item.path:
            file = os.path.relpath(frame.filename, item.config.rootpath)
            yield f"{file}:{frame.lineno}: {frame.line}"
