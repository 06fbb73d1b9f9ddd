"""Launches that would not start, or would have little memory to spare."""

from collections.abc import Iterator

from harness.engines.flag_names import misspelling
from harness.engines.installation import NEWEST
from harness.engines.memory.describe import advise, explain_verdict
from harness.engines.memory.forecast import Forecast
from harness.serving.fraction import LOCK_SOURCES
from harness.suites.audit.finding import AuditFinding, Severity
from harness.suites.audit.suite import Suite


def impossible(suite: Suite) -> Iterator[AuditFinding]:
    for case in suite.cases:
        if case.refusal:
            yield AuditFinding.about(case, "impossible", "error", case.refusal)


def predicted_trouble(suite: Suite) -> Iterator[AuditFinding]:
    for case in suite.cases:
        if not case.choice or not (forecast := case.choice.forecast):
            continue
        source = case.choice.fraction.source
        if forecast.verdict == "fits" or source in LOCK_SOURCES:  # a measurement beats a prediction
            continue
        yield AuditFinding.about(case, *_trouble(forecast, source))


def predicted_trouble_in_sglang_files(suite: Suite) -> Iterator[AuditFinding]:
    for case in suite.sglang_files.cases:
        if case.forecast.verdict == "fits" or case.fraction.source in LOCK_SOURCES:
            continue
        verdict, severity, message = _trouble(case.forecast, case.fraction.source)
        yield AuditFinding(verdict, severity, case.id, message, case.runner)


def _trouble(forecast: Forecast, source: str) -> tuple[str, Severity, str]:
    severity: Severity = "warning"
    if forecast.fails and not forecast.unmodelled:
        severity = "error"
    lines = [explain_verdict(forecast), f"the fraction came from the {source}", advise(forecast)]
    return forecast.verdict, severity, "\n".join(lines)


def unplanned(suite: Suite) -> Iterator[AuditFinding]:
    """Report what the planner could not judge, so that it is not taken to be fine."""
    for case in suite.cases:
        if not (choice := case.choice) or choice.fraction.source in LOCK_SOURCES:
            continue
        if choice.why_no_forecast:
            yield AuditFinding.about(case, "unplanned", "warning", choice.why_no_forecast)
        elif choice.forecast and (flags := ", ".join(choice.forecast.not_understood)):
            yield AuditFinding.about(
                case, "unplanned", "warning", f"the planner does not model {flags}"
            )


def unplanned_in_sglang_files(suite: Suite) -> Iterator[AuditFinding]:
    files = suite.sglang_files
    for subject, reason in (files.unread | files.unplanned).items():
        yield AuditFinding("unplanned", "warning", subject, reason)
    for case in files.cases:
        if flags := ", ".join(case.forecast.not_understood):
            message = f"the planner does not model {flags}"
            yield AuditFinding("unplanned", "warning", case.id, message, case.runner)
    on_cuda = {r.file for r in files.registrations if r.backend == "cuda" and r.disabled is None}
    if on_cuda and not (files.cases or files.unread or files.unplanned):
        message = f"no launch was found in {len(on_cuda)} file(s), so their memory is not checked"
        yield AuditFinding("unplanned", "warning", min(on_cuda), message)


def misspelt_flags(suite: Suite) -> Iterator[AuditFinding]:
    # A release that we do not know may have added any flag.
    is_known = (suite.version or NEWEST).release <= NEWEST.release
    severity: Severity = "error" if is_known else "warning"
    for case in suite.cases:
        for complaint in filter(None, map(misspelling, case.flags)):
            yield AuditFinding.about(case, "misspelt-flag", severity, complaint)
    for id, flags in suite.sglang_files.flags.items():
        for complaint in filter(None, map(misspelling, flags)):
            yield AuditFinding("misspelt-flag", severity, id, complaint)
