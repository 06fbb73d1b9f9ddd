"""Turn the watchdog's verdict into the error that a launch's tests fail with."""

from msgspec.structs import replace

from harness.core.errors import HarnessError, NodeLostError, ServerError
from harness.core.records import LOG_ALONE, Attempt, Diagnosis, Fraction
from harness.diagnose.proposal import set_proposal
from harness.diagnose.verdict import MEMORY_CATEGORIES
from harness.engines.log_lines import FIRST_PHASE
from harness.runtime.doctor.explain import notes_from_evidence
from harness.runtime.watchdog.describe import describe_verdict
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.serving.evidence import Evidence
from harness.serving.proposal import propose

# What is proposed after an OOM when neither the log nor the planner says how far to go.
BLIND_STEP = 0.03


def fail_attempt(whole: Evidence, verdict: Verdict) -> HarnessError:
    """Record the watchdog's verdict, and return it as the error that tests fail with.

    A verdict that names a role is recorded for that role too.
    """
    evidence = whole.roles.get(verdict.diagnosis.role or "", whole)
    attempt, when = evidence.attempt, "while serving"
    if whole.attempt.startup_s is None:
        when = f"during start-up ({_phase(attempt, whole.attempt)})"
    verdict.diagnosis.notes += notes_from_evidence(verdict.diagnosis, evidence.host_rules)
    is_about_fraction = verdict.diagnosis.category in ("gpu-oom", "kv-pool-too-small")
    can_be_tuned = is_about_fraction and attempt.mode in ("real", "solo")
    if can_be_tuned:
        _propose_fraction(evidence, verdict.diagnosis)
    message = describe_verdict(verdict, f" {when} on {attempt.runner}")
    if verdict.diagnosis.category in MEMORY_CATEGORIES:
        message += f"\n--mem-fraction-static came from the {attempt.fraction.source}"
    if can_be_tuned:
        message += f"\nto measure a value: {evidence.tune_command(verdict.diagnosis.proposal)}"
    for each in (evidence, whole):
        each.record_failure(message, verdict)
    if verdict.has_lost_a_node:
        return NodeLostError(whole.attempt.error)
    return ServerError(whole.attempt.error)


def _phase(attempt: Attempt, whole: Attempt) -> str:
    if attempt.startup_s is None:
        return next(reversed(attempt.phases_s), FIRST_PHASE)
    return next(reversed(whole.phases_s), "waiting for the other roles")


def _propose_fraction(evidence: Evidence, diagnosis: Diagnosis) -> None:
    """The value is only proposed, since a test that retuned itself would hide the regression."""
    forecast, record = evidence.forecast, evidence.measure_memory(diagnosis)
    failed = evidence.attempt.fraction.value or diagnosis.facts.get("mem_fraction_static")
    if forecast and not failed:
        failed = forecast.default_fraction
    if not isinstance(failed, int | float):
        return
    if forecast and record and record.outcome:
        forecast = forecast.corrected(replace(record, fraction=failed), "this failure")
    if diagnosis.category != "gpu-oom":
        proposal = propose(evidence.locked, forecast, above=failed)
    elif record and record.stage == "loading":
        proposal = None
        diagnosis.notes.append(
            "It failed while loading the weights, which no fraction makes smaller."
        )
    else:
        from_log = diagnosis.proposal or Fraction(round(failed - BLIND_STEP, 3), LOG_ALONE)
        proposal = propose(evidence.locked, forecast, from_log, below=failed)
    set_proposal(diagnosis, failed, proposal)
