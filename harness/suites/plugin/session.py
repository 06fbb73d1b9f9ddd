"""The start and the end of a run: signals, the closing report and the exit code."""

from collections.abc import Generator

import pytest

from harness.core.errors import ExitCode, InputError, suggest
from harness.results.report.terminal import closing_report, comparison_with_main, failure_reports
from harness.results.runs.results import exit_code_of, set_results_aside
from harness.suites.plugin.context import Context
from harness.suites.plugin.interrupts import Interrupts
from harness.suites.plugin.preflight import Preflight
from harness.suites.plugin.recorder import Recorder
from harness.suites.plugin.selection import LaunchSelection

SESSION = pytest.StashKey["RunSession"]()


class RunSession:
    def __init__(
        self,
        context: Context,
        selection: LaunchSelection,
        preflight: Preflight,
        interrupts: Interrupts,
        recorder: Recorder,
    ) -> None:
        self._context, self._option = context, context.option
        self.selection, self._preflight, self._interrupts = selection, preflight, interrupts
        self._is_command = self._option.moe_registered_only
        self._exit_code: int | None = None
        self.recorder = recorder

    def pytest_sessionstart(self) -> None:
        # With --only-launch, the command has done this, and may have added results since.
        if self._context.owns_results and not self._option.moe_only_launch:
            try:
                set_results_aside(self._context.out)
            except InputError as error:
                raise pytest.UsageError(str(error)) from None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if self._is_command and isinstance(report.longrepr, tuple) and not self._context.is_worker:
            self._context.progress.say(f"{report.nodeid}  {report.longrepr[2]}")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not session.testsfailed or self._option.continue_on_collection_errors:
            self.begin()

    def begin(self) -> None:
        """Called once the tests are known. Under xdist, that is once for each worker."""
        if self._preflight.manifest.launches and not self._option.moe_dry_run:
            self._interrupts.install()
            if not self._context.is_worker:
                self.recorder.begin()

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        # The command prints a line for each result, so pytest's dots would only be in the way.
        if self._is_command:
            return report.outcome, "", ""
        return None

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logstart(self, nodeid: str) -> None:
        terminal = self._context.config.pluginmanager.get_plugin("terminalreporter")
        if terminal and self._preflight.manifest.launches.get(nodeid) and not self._is_command:
            terminal.ensure_newline()  # progress lines follow

    # Inside the terminal's wrapper, and around the hooks that stop servers and workers.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        is_explained = session.testsfailed or self._option.setuponly
        self.recorder.settle_parity()
        if self._interrupts.received and not self._context.is_worker:
            self.recorder.finish(interrupted=True)  # a cancelled job is killed during the teardown
        try:
            yield
        finally:
            if not self._context.is_worker:
                is_cut_short = self.recorder.has_unfinished_tests and not is_explained
                self.recorder.finish(bool(self._interrupts.received) or is_cut_short)
                self._context.channel.remove()
                session.exitstatus = self._exit_code = self._final_exit_code(exitstatus)

    def _final_exit_code(self, pytest_code: int) -> int:
        run, refused = self.recorder.run, self._preflight.manifest.exit_code
        verdict: int = ExitCode.NOTHING_SELECTED
        if run:
            verdict = exit_code_of(run)
        if self._interrupts.received and self._is_command:
            return 128 + self._interrupts.received
        if self._interrupts.received:
            return pytest_code
        if pytest_code == pytest.ExitCode.USAGE_ERROR:
            return refused or ExitCode.BAD_INPUT
        if verdict == ExitCode.INFRASTRUCTURE or self.recorder.write_error:
            return ExitCode.INFRASTRUCTURE
        # pytest chose its code before late parity was judged.
        if verdict == ExitCode.FAILED and (self._is_command or not pytest_code):
            return verdict
        if pytest_code or not self._is_command or self._option.collectonly:
            return pytest_code
        preflight = self._preflight
        if self._option.moe_dry_run and (preflight.runnable or preflight.kernel_files):
            return ExitCode.OK
        return verdict

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.recorder.run and not self._is_command:
            terminalreporter.section("moe-harness")
            terminalreporter.write_line(self._closing_report())
            for result in self.recorder.run.results:
                if result.id == result.launch:  # it belongs to no test, so pytest did not show it
                    terminalreporter.write_line(f"{result.id}: {result.message}", red=True)
                if lines := comparison_with_main(result):
                    terminalreporter.write_line(
                        "\n  ".join([f"{result.id}: {lines[0]}", *lines[1:]])
                    )

    def command_report(self) -> str:
        """All that `moe-harness run` prints at its end, in place of pytest's summary."""
        parts: list[str] = []
        if run := self.recorder.run:
            parts += [*failure_reports(run, self._context.out), self._closing_report()]
        if self._exit_code == ExitCode.NOTHING_SELECTED:
            parts.append(self.why_nothing_ran())
        return "\n".join(parts)

    def why_nothing_ran(self) -> str:
        chosen, suites = self._option.moe_suite or "", self.selection.suites
        if self._preflight.manifest.launches:
            return "nothing ran: every selected test was skipped"
        for suite in filter(None, chosen.split(",")):
            if suites and suite not in suites:
                return f"no test is in the suite {suite}; {suggest(suite, suites)}"
        return "no registered test was selected"

    def _closing_report(self) -> str:
        assert self.recorder.run
        report = closing_report(self.recorder.run, self._context.out)
        if error := self.recorder.write_error:
            return f"{report}\nthe results could not be written: {error}"
        return report
