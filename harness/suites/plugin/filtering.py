"""Pass what pytest prints and reports of our tests through the filter for secrets."""

import os
from collections.abc import Generator
from contextlib import ExitStack

import pytest

from harness.core import secrets
from harness.core.screen import filtered_screen
from harness.core.secret_places import is_plain
from harness.core.secrets import hide
from harness.suites.plugin.context import Context
from harness.suites.plugin.unittest_nodes import RegisteredCase


class Filtering:
    def __init__(self, context: Context) -> None:
        self._context = context

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if not self._context.is_ours:
            return
        secrets.learn(os.environ)
        # Without capture, tests print straight to the screen.
        if session.config.getoption("capture", "no") == "no":
            stack = ExitStack()
            stack.enter_context(filtered_screen())
            session.config.add_cleanup(stack.close)
        if session.config.pluginmanager.has_plugin("terminalreporter"):
            writer = session.config.get_terminal_writer()
            write = writer.write
            vars(writer)["write"] = lambda text, **markup: write(hide(text), **markup)

    def pytest_make_parametrize_id(self, val: object, argname: str) -> str | None:
        """Hide secrets in test ids. pytest then numbers the ids that have become equal."""
        if not self._context.is_ours or not isinstance(val, str):
            return None
        if not is_plain(val):
            secrets.learn({argname: val})
        hidden = secrets.hide_secrets(val)
        if hidden == val:
            return None
        return ascii(hidden)[1:-1]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if self._context.is_ours:
            secrets.learn(os.environ)  # a conftest or the file itself may have added to it
            _filter(report)
        return report

    # Registered last, so this sees the report as the others have made it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if not self._context.launches_of(item):
            return (yield)
        if call.excinfo or isinstance(item.parent, RegisteredCase):  # whose error is not here yet
            secrets.learn(os.environ)
        report = yield
        _filter(report)
        report.user_properties = [
            (hide(name), secrets.hide_within(value, name)) for name, value in report.user_properties
        ]
        return report


def _filter(report: pytest.TestReport | pytest.CollectReport) -> None:
    if isinstance(report.longrepr, tuple):
        path, line, reason = report.longrepr
        report.longrepr = path, line, hide(reason)
    elif report.longrepr and (hidden := hide(text := report.longreprtext)) != text:
        report.longrepr = hidden
    if hasattr(report, "wasxfail"):
        vars(report)["wasxfail"] = hide(report.wasxfail)
    report.sections = [(title, hide(text)) for title, text in report.sections]
