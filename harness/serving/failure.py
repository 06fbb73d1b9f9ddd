from harness.core.errors import HarnessError, NodeLostError, ServerError
from harness.core.records import Diagnosis
from harness.diagnose.verdict import MEMORY_CATEGORIES
from harness.runtime.doctor.explain import notes_from_evidence
from harness.runtime.watchdog.describe import describe_verdict
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.serving.evidence import Evidence

# What is proposed after an OOM when neither the log nor the planner says how far to go.
BLIND_STEP = 0.03


def fail_attempt(evidence: Evidence, verdict: Verdict, when: str) -> HarnessError:
    """Record the watchdog's verdict, and return it as the error that tests fail with."""
    attempt = evidence.attempt
    verdict.diagnosis.notes += notes_from_evidence(verdict.diagnosis, evidence.host_rules)
    message = describe_verdict(verdict, f" {when} on {attempt.runner}")
    if verdict.diagnosis.category in MEMORY_CATEGORIES:
        message += f"\n--mem-fraction-static came from the {attempt.fraction.source}"
        message += _proposal(evidence, verdict.diagnosis)
    evidence.record_failure(message, verdict)
    if verdict.has_lost_a_node:
        return NodeLostError(attempt.error)
    return ServerError(attempt.error)


def _proposal(evidence: Evidence, diagnosis: Diagnosis) -> str:
    """The value is only proposed, since a test that retuned itself would hide the regression."""
    if evidence.attempt.mode not in ("real", "solo") or diagnosis.category == "gpu-busy":
        return ""
    advice = _advise_fraction(evidence, diagnosis)
    return f"{advice}\nto measure a value: {evidence.tune_command}"


def _advise_fraction(evidence: Evidence, diagnosis: Diagnosis) -> str:
    failed, planned = evidence.attempt.fraction.value, None
    if forecast := evidence.forecast:
        failed, planned = forecast.budget.fraction, forecast.recommended
    if not failed:
        return ""
    is_oom = diagnosis.category == "gpu-oom"
    if planned and ((is_oom and planned < failed) or (not is_oom and planned > failed)):
        return f"; the planner recommends {planned:g}"
    if is_oom and failed > BLIND_STEP and "suggested_fraction" not in diagnosis.facts:
        return f"; try {failed - BLIND_STEP:.3g}"
    return ""
