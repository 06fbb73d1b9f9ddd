"""Run pytest inside the `moe-harness` process."""

import contextlib
import gc
import io
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import pytest

from harness.core.errors import ExitCode
from harness.core.registration import Launch
from harness.suites.plugin.context import CONTEXT, Context, launch_of
from harness.suites.plugin.session import SESSION, RunSession
from harness.suites.plugin.started_run import STARTED_RUN, StartedRun

_QUIET = ("--registered-only", "-qq", "--no-header", "--no-summary", "--tb=short")
# Some of our dependencies are pytest plugins too, and the command has imported them already.
_ALREADY_IMPORTED = "-Wignore:Module already imported:pytest.PytestAssertRewriteWarning"


class _Observer:
    def __init__(self, started_run: StartedRun | None = None) -> None:
        self.session: pytest.Session | None = None
        self._started_run = started_run

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[STARTED_RUN] = self._started_run

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.session = session

    def run_session(self) -> RunSession | None:
        if not self.session:
            return None
        return self.session.config.stash.get(SESSION, None)


@dataclass(frozen=True)
class Collected:
    context: Context
    tests: dict[Launch, list[str]]  # the pytest ids of each launch
    units: dict[Launch, list[str]]  # for any runner, with a file's serverless tests in its first
    servers: list[Launch]  # the launches, with the chosen roles in place of a disaggregated one
    why_empty: str
    suites: set[str]  # of every file that was collected, chosen or not

    @property
    def listed(self) -> dict[Launch, list[str]]:
        """The launches, and the files of kernel tests."""
        return self.tests | {k: v for k, v in self.units.items() if not k.registration.has_model}

    @property
    def has_kernel_tests(self) -> bool:
        return any(not launch.registration.has_model for launch in self.units)


def run_tests(args: Sequence[str], started_run: StartedRun | None = None) -> int:
    observer = _Observer(started_run)
    code = _pytest(args, observer)
    if (session := observer.run_session()) and (report := session.command_report()):
        print(report)
    return code


def collect(args: Sequence[str]) -> Collected:
    """Exits if collection fails, since pytest has said why."""
    observer = _Observer()
    with contextlib.redirect_stdout(io.StringIO()):
        code = _pytest(["--collect-only", "-p", "no:cacheprovider", *args], observer)
    session = observer.run_session()
    if not observer.session or not session or code not in (0, ExitCode.NOTHING_SELECTED):
        sys.exit(code)
    tests: dict[Launch, list[str]] = {}
    units: dict[Launch, list[str]] = {}
    servers: dict[Launch, None] = {}
    context = observer.session.config.stash[CONTEXT]
    runner = context.option.moe_runner
    for item in observer.session.items:
        if (launch := launch_of(item)) and (not runner or runner in launch.runners):
            tests.setdefault(launch, []).append(item.nodeid)
            servers |= {s: None for s in launch.servers if session.selection.wants(item, s)}
        units.setdefault(launch or context.launches_of(item)[0], []).append(item.nodeid)
    return Collected(
        context, tests, units, list(servers), session.why_nothing_ran(), session.selection.suites
    )


def _pytest(args: Sequence[str], observer: _Observer) -> int:
    gc.freeze()  # or pytest's final collections walk all that was imported, several times
    code = pytest.main([*_QUIET, _ALREADY_IMPORTED, *args], plugins=[observer])
    if code != pytest.ExitCode.USAGE_ERROR:
        return int(code)
    if observer.session:  # pytest.main reports 4 whatever the session says
        return observer.session.exitstatus
    return ExitCode.BAD_INPUT
