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
    return (NodeLostError if verdict.has_lost_a_node else ServerError)(attempt.error)


def _proposal(evidence: Evidence, diagnosis: Diagnosis) -> str:
    """Only ever a proposal: a test that retuned itself would hide the regression."""
    if evidence.attempt.mode != "real" or diagnosis.category == "gpu-busy":
        return ""
    forecast, is_oom = evidence.forecast, diagnosis.category == "gpu-oom"
    failed = forecast.budget.fraction if forecast else evidence.attempt.fraction.value
    planned, text = forecast and forecast.recommended, ""
    if failed and planned and (planned < failed if is_oom else planned > failed):
        text = f"; the planner recommends {planned:g}"
    elif failed and failed > BLIND_STEP and is_oom and "suggested_fraction" not in diagnosis.facts:
        text = f"; try {failed - BLIND_STEP:.3g}"
    return f"{text}\nto measure a value: {evidence.tune_command}"
