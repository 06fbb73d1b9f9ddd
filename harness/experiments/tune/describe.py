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
    lines += [f"locked in {near(tuning.lock)}"] if tuning.lock else []
    body = (f"  {line}" for line in [*lines, *tuning.notes])
    return "\n".join([f"{tuning.launch.id}: {_summary(tuning)}", *body])


def tuning_as_json(tuning: Tuning) -> dict[str, object]:
    best = tuning.best
    return {
        "id": tuning.launch.id,
        "result": tuning.result,
        "summary": _summary(tuning),
        "fraction": best and best.fraction,
        "headroom_gib": best and best.headroom_gib,
        "margin_gib": tuning.goal.margin_gib,
        "kv_tokens": best and best.kv_tokens,
        "starts": len(tuning.trials),
        "trials": list(map(asdict, tuning.trials)),
        "lock": tuning.lock and str(near(tuning.lock)),
        "notes": tuning.notes,
    }


def _summary(tuning: Tuning) -> str:
    if not (best := tuning.best):
        return _FAILURES[tuning.result]
    pool = f" and {best.kv_tokens:,} KV tokens" if best.kv_tokens else ""
    return f"{best.fraction:g}, with {best.detail}{pool}"
