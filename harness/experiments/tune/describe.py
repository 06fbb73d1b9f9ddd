"""A tuning as text, and as JSON."""

from dataclasses import asdict
from pathlib import Path

from harness.core.files import near
from harness.experiments.tune.tuner import Tuning

_FAILURES = {
    "no-fraction-works": (
        "no fraction leaves both the margin and a usable KV pool; "
        "it needs more GPUs, or smaller batches and chunks"
    ),
    "unrelated-failure": "it failed for a reason that no fraction would mend",
    "out-of-starts": "no good fraction yet; raise --max-starts",
}


def describe_tuning(tuning: Tuning, out: Path) -> str:
    lines = [f"{trial}  ({near(out / trial.evidence)})" for trial in tuning.trials]
    if tuning.lock:
        lines.append(f"locked in {near(tuning.lock)}")
    body = (f"  {line}" for line in [*lines, *tuning.notes])
    return "\n".join([f"{tuning.launch.id}: {_summary(tuning)}", *body])


def tuning_as_json(tuning: Tuning) -> dict[str, object]:
    fraction, headroom_gib, kv_tokens = None, None, None
    if best := tuning.best:
        fraction, headroom_gib, kv_tokens = best.fraction, best.headroom_gib, best.kv_tokens
    return {
        "id": tuning.launch.id,
        "result": tuning.result,
        "summary": _summary(tuning),
        "fraction": fraction,
        "headroom_gib": headroom_gib,
        "margin_gib": tuning.goal.margin_gib,
        "kv_tokens": kv_tokens,
        "starts": len(tuning.trials),
        "trials": list(map(asdict, tuning.trials)),
        "lock": str(near(tuning.lock)) if tuning.lock else None,
        "notes": tuning.notes,
    }


def _summary(tuning: Tuning) -> str:
    if not (best := tuning.best):
        return _FAILURES[tuning.result]
    summary = f"{best.fraction:g}, with {best.detail}"
    if best.kv_tokens:
        summary += f" and {best.kv_tokens:,} KV tokens"
    return summary
