"""Turn pytest's reports into the run's record, on disk after every test."""

from functools import partial

import pytest

from harness.core.errors import InputError
from harness.core.git import commit_of
from harness.core.links import this_run_url
from harness.core.records import FAILURES, Outcome, Result, Run, timestamp
from harness.diagnose.diagnosis import diagnose_failure
from harness.results.history.lookup import HistoryLookup
from harness.results.runs.results import is_pending, pending_result
from harness.results.runs.saver import Saver
from harness.results.runs.settle import settle_parity
from harness.results.runs.unfinished import CANCELLED, link_unfinished
from harness.suites.plugin.context import Context
from harness.suites.plugin.late_reports import report_late_failure
from harness.suites.plugin.preflight import Preflight
from harness.suites.plugin.report_extras import ReportExtras
from harness.suites.plugin.servers import NOT_RUN
from harness.suites.plugin.started_run import STARTED_RUN, StartedRun
from harness.suites.plugin.xdist_channel import Halt, Refusal


class Recorder:
    def __init__(self, context: Context, preflight: Preflight, history: HistoryLookup) -> None:
        self._context, self._preflight, self._history = context, preflight, history
        self._live: Run | None = None
        self._saver: Saver | None = None
        self._waiting: dict[str, pytest.TestReport] = {}
        self._is_settled = False
        self._results: dict[str, Result] = {}

    @property
    def _started_run(self) -> StartedRun | None:
        return self._context.config.stash.get(STARTED_RUN, None)

    @property
    def run(self) -> Run | None:
        """As last saved."""
        return self._saver.saved if self._saver else None

    @property
    def write_error(self) -> str:
        return self._saver.error if self._saver else ""

    def begin(self) -> None:
        manifest, started_run = self._preflight.manifest, self._started_run
        if self._live or not manifest.launches:
            return
        try:
            this_run_url()
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        if started_run:
            self._live = started_run.record
        else:
            commit = commit_of(self._context.config.rootpath)
            self._live = Run(runner="", mode="real", started_at=timestamp(), commit=commit)
        self._live.runner, self._live.mode = manifest.runner, manifest.mode
        self._results = {result.id: result for result in self._live.results} | {
            test: pending_result(test, launch) for test, launch in manifest.launches.items()
        }
        self._live.results = list(self._results.values())
        saver = Saver(self._live, self._context.out)
        saver.save()
        if saver.error:
            self._live = None
            raise pytest.UsageError(f"cannot write to {self._context.out}: {saver.error}")
        self._saver = saver

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._is_settled or not (result := self._results.get(report.nodeid)):
            return
        extras, is_subtest = ReportExtras.of(report), hasattr(report, "context")
        if not is_subtest:
            result.seconds = round(result.seconds + report.duration, 3)
            if report.when == "call":
                result.call_seconds = round(report.duration, 3)
        if extras.attempts:
            *result.earlier_leases, result.attempt = extras.attempts
        if leases := [*extras.attempts[-1:], *extras.leases]:
            result.leases = leases
        if report.passed and report.when != "call":
            return
        has_failed = report.failed or extras.is_excused
        result.metrics |= extras.metrics
        result.notes += extras.notes
        result.parities += extras.parities
        if is_subtest and not (has_failed or result.is_waiting):  # the test has yet to finish
            return
        # The first failure stands, unless it was excused and this one is not.
        is_worse = report.failed and result.outcome == "quarantined"
        if is_pending(result) or is_worse or (has_failed and result.outcome not in FAILURES):
            result.quarantine = extras.quarantine
            result.outcome, result.message = _verdict(report, extras)
            result.incomplete = None
            result.details = str(report.longrepr) if has_failed else ""
            for parity in result.parities:
                parity.is_waiting &= not has_failed
            result.diagnosis = extras.diagnosis
            was_retried = len(extras.attempts) > 1 or self._has_failed_before(result)
            result.flaky = (result.outcome == "passed" or result.is_waiting) and was_retried
            if result.is_waiting:
                self._waiting[result.id] = report
            self._look_up_main(result)
            self._save(result)
            if self._context.option.moe_registered_only and result.attempt:
                self._context.progress.say(f"{result.outcome.upper()}  {result.id}")

    @property
    def has_unfinished_tests(self) -> bool:
        results = map(self._results.get, self._preflight.manifest.launches)
        return any(map(is_pending, filter(None, results)))

    def settle_parity(self) -> None:
        """Judge the tests whose baseline ran later, or in another worker."""
        self._is_settled = True
        waiting = [self._results[id] for id in self._waiting if self._results[id].is_waiting]
        if not waiting:
            return
        diagnose = partial(diagnose_failure, signatures=self._context.options.signatures)
        earlier = self._started_run.earlier if self._started_run else []
        settle_parity([*earlier, *self._results.values()], diagnose, lambda launch: False)
        for result in (result for result in waiting if result.outcome in FAILURES):
            result.flaky = False
            self._look_up_main(result)
            report_late_failure(self._context.config, self._waiting[result.id], result)

    def finish(self, interrupted: bool) -> None:
        if self._live and self._saver:
            self._live.finished = not interrupted
            if interrupted:
                out, since = self._context.out, self._live.started_at
                link_unfinished(self._results.values(), out, since, CANCELLED)
            self._saver.save([*self._results.values(), *self._halts()])

    def _has_failed_before(self, result: Result) -> bool:
        return self._started_run is not None and result.id in self._started_run.failed_before

    def _save(self, result: Result) -> None:
        assert self._saver
        for each in (result, *self._halts()):
            self._saver.add(each)

    def _halts(self) -> list[Result]:
        channel = self._context.channel
        return [
            Result(
                id=halt.launch,
                launch=halt.launch,
                attempt=halt.attempt,
                leases=[halt.attempt],
                url=this_run_url(),
                outcome="error",
                message=halt.message,
            )
            for halt in filter(None, (channel.read(Refusal), channel.read(Halt)))
        ]

    def _look_up_main(self, result: Result) -> None:
        if self._live and result.outcome in ("failed", "quarantined"):
            self._history.compare_with_main(result, self._live, self._context.out)


def _verdict(report: pytest.TestReport, extras: ReportExtras) -> tuple[Outcome, str]:
    if extras.is_excused:
        return "quarantined", extras.message
    if report.failed:
        message = extras.message or str(report.longrepr).partition("\n")[0]
        if extras.is_machine_at_fault:
            return "error", message
        return "failed", message
    if hasattr(report, "wasxfail") and report.skipped:
        return "skipped", f"expected to fail: {report.wasxfail}"
    if isinstance(report.longrepr, tuple):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason == NOT_RUN:
            return "not-run", reason
        return "skipped", reason
    return "passed", ""
