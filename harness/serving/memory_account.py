"""Fill in a start's memory record: the prediction before it, and the measurement after it."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from harness.core.memory_record import MemoryFigures, MemoryRecord
from harness.core.records import LOG_ALONE, Attempt, Diagnosis
from harness.engines.logged_sizes import weights_and_pools_gib
from harness.engines.memory.budget import Budget
from harness.engines.memory_lines import read_memory_lines, start_up_lines
from harness.serving.plan import Plan


def predicted_memory(plan: Plan, free_gib: float | None) -> MemoryRecord | None:
    if not plan.basis:
        return None
    return MemoryRecord(
        fraction=plan.fraction.value,
        basis=plan.basis,
        free_gib=free_gib,
        predicted=_figures_of(plan.forecast.budget) if plan.forecast else None,
        uncertainty_gib=plan.solo.uncertainty_gib if plan.solo else 0,
        stand_in_card=plan.solo.stand_in_card if plan.solo else None,
    )


def if_storable(record: MemoryRecord | None) -> MemoryRecord | None:
    """A figure that is out of bounds would make the whole of attempt.json unreadable."""
    try:
        return msgspec.convert(msgspec.to_builtins(record), MemoryRecord)
    except msgspec.ValidationError:
        return None


def _figures_of(budget: Budget) -> MemoryFigures:
    """Grouped as SGLang's log groups them."""
    terms = [moment.term for moment in budget.moments]
    loaded = (
        t for t in terms if t.kind == "weights" or (t.phase, t.kind) == ("loading", "transient")
    )
    pools = (t for t in terms if t.kind == "kv" or t.name == "request table")
    return MemoryFigures(
        weights_gib=round(sum(term.gib for term in loaded), 2),
        pools_gib=round(sum(term.gib for term in pools), 2),
        kv_tokens=budget.pool.tokens,
        headroom_gib=round(budget.peak.free_gib, 2),
    )


def with_measurement(
    record: MemoryRecord, attempt: Attempt, failure: Diagnosis | None, log_file: Path
) -> MemoryRecord:
    lines = list(start_up_lines(log_file))
    log, (weights_gib, pools_gib) = read_memory_lines(lines), weights_and_pools_gib(lines)
    has_served = attempt.state == "stopped" and not failure
    measured = MemoryFigures(
        weights_gib=weights_gib,
        pools_gib=pools_gib,
        kv_tokens=log.kv_tokens,
        headroom_gib=attempt.least_headroom_gib if has_served else None,
    )
    record = replace(record, measured=measured, features_off=list(log.features_off))
    if attempt.startup_s is not None:
        record = replace(record, stage="serving")
    elif log.ends_while_loading:
        record = replace(record, stage="loading")
    if has_served:
        return replace(record, outcome="served")
    if failure and failure.category == "kv-pool-too-small":
        return replace(record, outcome="pool-too-small")
    if failure and failure.category == "gpu-oom" and not _was_crowded(record, failure):
        record = replace(record, outcome="oom", lacking_gib=round(failure.lacking_gib, 2))
        if (proposal := failure.proposal) and proposal.source == LOG_ALONE:
            return replace(record, fraction_from_log=proposal.value)
    return record


def _was_crowded(record: MemoryRecord, failure: Diagnosis) -> bool:
    """Whether other processes held memory, of which the plan knows nothing."""
    return "others_gib" in failure.facts and not record.free_gib
