"""An audit as text, and as JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from harness.engines.installation import NEWEST
from harness.engines.memory.describe import explain_correction, explain_default
from harness.serving.fraction import PLANNER
from harness.suites.audit.finding import AuditFinding
from harness.suites.audit.outlook import Outlook
from harness.suites.audit.sglang_files import SglangCase
from harness.suites.audit.suite import AuditCase, Suite


def describe_audit(suite: Suite, findings: Sequence[AuditFinding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    tally = f"{counts['error']} error(s) and {counts['warning']} warning(s)"
    launches = len(suite.cases) + len(suite.sglang_files.cases)
    lines = [f"{tally} in {launches} launch(es), for SGLang {suite.version or NEWEST}"]
    if quarantined := counts["quarantined"]:
        lines.insert(0, f"the quarantine excuses {quarantined} finding(s)")
    if measured := sum(bool(outlook.measurement) for outlook in suite.outlooks):
        lines.insert(0, f"the history has a measurement that holds for {measured} launch(es)")
    if not suite.version and any(suite.locks.values()):
        lines.append(
            "SGLang is not installed, so a lock's release needs --engine-version to be checked"
        )
    # There can be hundreds of these, which have their own short list.
    listed = suite.sglang_files.unread.keys() | suite.sglang_files.unplanned.keys()
    others = (f for f in findings if f.id != "unplanned" or f.runner or f.subject not in listed)
    described = map(_describe_finding, others)
    return "\n".join(
        [*_not_judged(suite), *_departures(suite), *_cleared(suite), *described, *lines]
    )


def audit_as_json(suite: Suite, findings: Sequence[AuditFinding]) -> dict[str, object]:
    return {
        "engine_version": str(suite.version or NEWEST),
        "findings": findings,
        "launches": list(map(_case_as_json, suite.cases))
        + list(map(_sglang_case_as_json, suite.sglang_files.cases)),
        "unread": [
            {"file": file, "reason": why} for file, why in suite.sglang_files.unread.items()
        ],
        "unplanned": [
            {"id": id, "reason": why} for id, why in suite.sglang_files.unplanned.items()
        ],
    }


def _not_judged(suite: Suite) -> Iterator[str]:
    if unread := suite.sglang_files.unread:
        yield f"found no launch, where there may be one, in {len(unread)} file(s):"
        yield from (*(f"  {file}: {why}" for file, why in unread.items()), "")
    if reasons := Counter(suite.sglang_files.unplanned.values()):
        yield f"found, but could not plan, {reasons.total()} launch(es), which --json lists:"
        yield from (*(f"  {count}: {why}" for why, count in reasons.most_common()), "")


def _departures(suite: Suite) -> Iterator[str]:
    for case in suite.cases:
        if (choice := case.choice) and choice.forecast and choice.fraction.source == PLANNER:
            where = f"{case.launch.id} on {case.runner.name}"
            yield f"note: {where}\n  {explain_default(choice.forecast)}\n"


def _cleared(suite: Suite) -> Iterator[str]:
    """A finding that a measurement has made go away must not go in silence."""
    for outlook in suite.outlooks:
        forecast = outlook.choice.forecast
        if not (forecast and forecast.correction) or outlook.is_settled_by_lock:
            continue
        alone = replace(forecast, correction=None).at(forecast.deployment.fraction)
        if forecast.verdict == "fits" != alone.verdict:
            how = explain_correction(forecast.correction)
            yield f"note: {outlook.id} on {outlook.runner}: fits\n{textwrap.indent(how, '  ')}\n"


def _sglang_case_as_json(case: SglangCase) -> dict[str, object]:
    forecast = case.forecast
    facts = {"id": case.id, "runner": case.runner, "verdict": forecast.shown_verdict}
    return facts | {"fraction": case.fraction} | _advice_as_json(case.outlook)


def _advice_as_json(outlook: Outlook | None) -> dict[str, object]:
    proposal, measurement = (outlook.proposal, outlook.measurement) if outlook else (None, None)
    return {
        "recommended": proposal.value if proposal else None,
        "recommended_by": proposal.source if proposal else None,
        "corrected_by": measurement.run if measurement else None,
    }


def _describe_finding(finding: AuditFinding) -> str:
    where = finding.subject
    if finding.runner:
        where += f" on {finding.runner}"
    return f"{finding.severity}: {where}: {finding.id}\n{textwrap.indent(finding.message, '  ')}\n"


def _case_as_json(case: AuditCase) -> dict[str, object]:
    fraction, verdict = None, None
    if case.choice:
        fraction = case.choice.fraction
        if forecast := case.choice.forecast:
            verdict = forecast.shown_verdict
    return {
        "id": case.launch.id,
        "runner": case.runner.name,
        "fraction": fraction,
        "verdict": verdict,
        **_advice_as_json(case.outlook),
    }
