"""A replay, as text and as JSON."""

import shlex
from typing import Any

import msgspec

from harness.core.files import near
from harness.core.flags import render_flags
from harness.core.tables import table
from harness.diagnose.describe import describe_diagnosis
from harness.experiments.repro.rate import failure_rate_interval
from harness.experiments.repro.replay import Preview, Replay, ReplayFailure


def describe_preview(replay: Replay, preview: Preview) -> str:
    original = replay.original.diagnosis
    lines = [preview.command, "", f"original: {original.category}: {original.summary}"]
    lines += [f"workload: {preview.workload}", *preview.notes]
    for name, values in preview.withheld.items():
        flag = shlex.join(render_flags({name: values}))
        lines.append(f"withheld, as it may run code or touch files: {flag}  (--allow={name})")
    for name, value in preview.withheld_variables.items():
        lines.append(f"withheld, unless you export it: {name}={shlex.quote(value)}")
    lines.append("")
    if preview.host_differences:
        lines.append(table(("", "original", "here"), preview.host_differences))
    else:
        lines.append("no known difference in hosts")
    # The text came from a log, which could hold terminal escapes.
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in "\n".join(lines)) + "\n"


def describe_outcome(replay: Replay) -> str:
    tally, original, lines = replay.tally, replay.original.diagnosis, []
    if failure := _closest(replay):
        here = failure.diagnosis
        rows = [
            (k, getattr(original, k), getattr(here, k)) for k in ("category", "fingerprint", "rank")
        ]
        names = dict.fromkeys([*original.facts, *here.facts])
        rows += [(name, original.facts.get(name), here.facts.get(name)) for name in names]
        shown = ([cell if cell is not None else "-" for cell in row] for row in rows)
        lines += [describe_diagnosis(here), "", table(("", "original", "here"), shown), ""]
    lines += [
        f"{f.diagnosis.category}: evidence in {near(f.evidence)}" for f in tally.first.values()
    ]
    if tally.runs > 1:
        low, high = failure_rate_interval(tally.failures, tally.runs)
        lines.append(
            f"{tally.failures} of {tally.runs} runs failed: {tally.failures / tally.runs:.1%} "
            f"(95% interval {low:.1%} to {high:.1%})"
        )
    if tally.matches:
        verdict = "reproduced: the same fingerprint"
    elif tally.failures:
        verdict = "not reproduced: it failed in another way"
    else:
        verdict = "not reproduced: nothing failed"
    return "\n".join([*lines, verdict])


def outcome_as_json(replay: Replay, preview: Preview) -> dict[str, Any]:
    tally, diagnosis, evidence = replay.tally, None, None
    if failure := _closest(replay):
        diagnosis, evidence = failure.diagnosis, str(failure.evidence)
    return {
        "reproduced": tally.matches > 0,
        "runs": tally.runs,
        "failures": tally.failures,
        "matches": tally.matches,
        "interval": failure_rate_interval(tally.failures, tally.runs),
        "command": preview.command,
        "withheld": list(preview.withheld),
        "withheld_variables": preview.withheld_variables,
        "host_differences": {name: pair for name, *pair in preview.host_differences},
        "original": msgspec.to_builtins(replay.original.diagnosis),
        "diagnosis": msgspec.to_builtins(diagnosis),
        "evidence": evidence,
    }


def _closest(replay: Replay) -> ReplayFailure | None:
    first = replay.tally.first
    return first.get(replay.original.diagnosis.fingerprint) or next(iter(first.values()), None)
