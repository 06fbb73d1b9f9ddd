"""Add the results of a test's checks, and any quarantine, to the test's report."""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import cached_property, partial

import pytest

from harness.core.divergence import NO_PARITY
from harness.core.records import METRIC_PREFIX, OPTION_PREFIX, Diagnosis, Parity
from harness.diagnose.diagnosis import diagnose_failure
from harness.results.history.lookup import HistoryLookup
from harness.results.history.records import Series
from harness.suites.plugin.context import Context, launch_of
from harness.suites.plugin.report_extras import ReportExtras


class CheckReporting:
    def __init__(self, context: Context, history: HistoryLookup) -> None:
        self._context, self._history = context, history

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self._context.launches_of(item):
            past_values = partial(self._history.values, self._series(item))
            self._context.check_results.past_values = past_values

    # Registered after Verdicts, so this sees the report that it has made.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not (launches := self._context.launches_of(item)):
            return report
        extras, series = ReportExtras.of(report), self._series(item)
        launch = launch_of(item) or launches[0]
        if report.when != "setup" or not report.passed:  # a fixture's checks count as its test's
            check_results = self._context.check_results.take()
            extras.metrics = _recorded_metrics(item) | check_results.metrics
            extras.notes, extras.parities = check_results.notes, check_results.parities
            extras.leases = check_results.leases
            _hold_for_baseline(report, extras.parities)
        if self._context.quarantine.entries:
            self._apply_quarantine(report, extras, series, launch.id)
        item.user_properties += [
            pair for pair in _properties(series, extras) if pair not in item.user_properties
        ]
        report.user_properties = list(item.user_properties)
        extras.attach_to(report)
        return report

    def _apply_quarantine(
        self, report: pytest.TestReport, extras: ReportExtras, series: Series, launch: str
    ) -> None:
        failure = extras.diagnosis
        if report.failed and (extras.is_machine_at_fault or not failure):
            return
        if any(parity.is_waiting for parity in extras.parities):  # for `merge` to go by
            failure = self._loss_of_parity
        ruling = self._context.quarantine.rule_on(series.test, series.runner, launch, failure)
        extras.quarantine = ruling.excuse
        if report.failed and ruling.excuse:
            report.outcome, extras.is_excused = "skipped", True
            vars(report)["wasxfail"] = ruling.excuse
        elif report.failed:
            extras.notes += ruling.notes

    @cached_property
    def _loss_of_parity(self) -> Diagnosis:
        return diagnose_failure(f"{NO_PARITY} its baseline", self._context.options.signatures)

    def _series(self, item: pytest.Item) -> Series:
        return Series(item.nodeid, self._context.options.runner.name, self._context.mode)


def _hold_for_baseline(report: pytest.TestReport, parities: list[Parity]) -> None:
    waiting = [parity for parity in parities if parity.is_waiting]
    if waiting and report.passed and report.when == "teardown":
        report.outcome, report.longrepr = "failed", "checks.parity cannot wait in a teardown"
    if waiting and report.passed:
        reason = f"waits for its parity baseline, {waiting[0].baseline}; `merge` judges it"
        report.outcome, report.longrepr = "skipped", (report.location[0], 0, reason)
    else:  # a verdict for another reason stands, whatever the baseline says
        for parity in waiting:
            parity.is_waiting = False


def _properties(series: Series, extras: ReportExtras) -> Iterator[tuple[str, object]]:
    """For pytest's own --junitxml, so that the history reads it as it does ours."""
    yield from zip(("id", "runner", "mode"), series, strict=True)
    if extras.machine:
        yield "machine", extras.machine
    yield from ((f"{OPTION_PREFIX}{n}", word) for n, word in enumerate(extras.options))
    yield from ((METRIC_PREFIX + name, value) for name, value in extras.metrics.items())
    if diagnosis := extras.diagnosis:
        yield from [("category", diagnosis.category), ("fingerprint", diagnosis.fingerprint or "")]
    if extras.is_excused or extras.is_machine_at_fault:
        outcome = "quarantined" if extras.is_excused else "error"
        yield "outcome", outcome
        yield "message", extras.message


def _recorded_metrics(item: pytest.Item) -> dict[str, float]:
    """From pytest's `record_property`."""
    metrics = {}
    for name, value in item.user_properties:
        with suppress(ValueError):
            if name.startswith(METRIC_PREFIX) and math.isfinite(number := float(str(value))):
                metrics[name.removeprefix(METRIC_PREFIX)] = number
    return metrics
