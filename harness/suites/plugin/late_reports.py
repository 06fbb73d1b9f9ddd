"""Tell pytest of parity that failed after its test had ended, so that --junitxml shows it."""

import copy

import pytest

from harness.core.records import Result
from harness.core.secrets import hide


def report_late_failure(config: pytest.Config, skip: pytest.TestReport, result: Result) -> None:
    """`skip` is the report in which the test said that it waits."""
    assert result.diagnosis
    failure, teardown = copy.copy(skip), copy.copy(skip)
    failure.outcome, failure.longrepr, failure.when = "failed", hide(result.details), "call"
    teardown.outcome, teardown.longrepr, teardown.when = "passed", None, "teardown"
    if result.outcome == "quarantined":
        failure.outcome, vars(failure)["wasxfail"] = "skipped", hide(result.quarantine or "")
    properties = [
        *skip.user_properties,
        ("category", result.diagnosis.category),
        ("fingerprint", result.diagnosis.fingerprint),
        ("outcome", result.outcome),
        ("message", hide(result.message)),
    ]
    for report in (failure, teardown):
        report.duration, report.user_properties = 0, properties
        config.hook.pytest_runtest_logreport(report=report)
