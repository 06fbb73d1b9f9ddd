"""A comparison as text, and as JSON."""

import shlex
import textwrap
from collections.abc import Iterator

from harness.core.files import near
from harness.core.records import Attempt
from harness.core.tables import format_metric, table
from harness.core.wrapping import wrap
from harness.experiments.compare.comparison import WARM_UP, Comparison, Start
from harness.experiments.compare.measurement import Measurement
from harness.experiments.compare.sequential_test import Finding, SideName
from harness.experiments.compare.sides import Side

_METRIC_WIDTH = 38  # what the table's other columns leave


def describe_comparison(comparison: Comparison) -> str:
    before = comparison.sides["before"]
    lines = wrap(f"{comparison.id} on {before.options.runner.name} (mode: {before.options.mode})")
    for side in comparison.sides.values():
        about = [shlex.join(side.settings.words), str(_engine(comparison, side.name) or "")]
        lines += wrap(f"  {side.name}: {'; '.join(filter(None, about)) or 'as it is'}")
    if comparison.test.rounds:
        rows = map(_row, comparison.test.findings())
        lines += ["", table(("metric", "before", "after", "ratio", "interval", "verdict"), rows)]
    closing = [*(f"note: {note}" for note in _notes(comparison)), _summary(comparison)]
    if failure := comparison.failure:
        closing.append(textwrap.indent(failure.measurement.error or "", "  "))
    lines += ["", *wrap("\n".join(closing))]
    if failure:
        lines.append(f"  {_next_step(failure.measurement, comparison.sides['after'])}")
    return "\n".join([*lines, f"evidence: {near(comparison.folder)}"])


def comparison_as_json(comparison: Comparison) -> dict[str, object]:
    before, test, failure = comparison.sides["before"], comparison.test, comparison.failure
    return {
        "format": 1,
        "id": comparison.id,
        "runner": before.options.runner.name,
        "mode": before.options.mode,
        "verdict": comparison.verdict,
        "summary": _summary(comparison),
        "finished": comparison.is_finished,
        "rounds": len(test.rounds),
        "max_rounds": test.max_rounds,
        "tolerance": test.tolerance,
        **{name: _side_as_json(side, comparison) for name, side in comparison.sides.items()},
        "metrics": list(map(_finding_as_json, test.findings())),
        "diagnosis": failure.measurement.diagnosis if failure else None,
        "starts": list(map(_start_as_json, comparison.starts)),
        "notes": list(_notes(comparison)),
        "evidence": str(near(comparison.folder)),
    }


def _summary(comparison: Comparison) -> str:
    test, verdict = comparison.test, comparison.verdict
    rounds, tolerance = f"{len(test.rounds)} round(s)", f"{100 * test.tolerance:g}%"
    if comparison.failure:
        passed = sum(start.side == "before" for start in comparison.starts)
        return f"failed: after does not work, and before worked in {passed} start(s)"
    if verdict == "same":
        return f"same: every judged metric is within {tolerance}, after {rounds}"
    if verdict != "unclear":
        changes = (_change(finding) for finding in test.findings() if finding.verdict == verdict)
        return f"{verdict}: {', '.join(changes)}, after {rounds}"
    if not comparison.is_finished:
        return f"unclear: it was stopped after {rounds} and {len(comparison.starts)} start(s)"
    return (
        f"unclear: {rounds} cannot tell a change of {tolerance} from this noise; "
        "raise --max-rounds or --tolerance, or name a steadier --metric"
    )


def _next_step(failed: Measurement, after: Side) -> str:
    """`repro` finds the flags in the evidence, but starts this machine's usual engine."""
    folder = str(near(failed.evidence))
    if not (failed.attempt and failed.attempt.commands):
        return f"see {folder}"
    words = ["moe-harness", "repro", folder]
    if python := after.options.engine_python:
        words.append(f"--engine-python={python}")
    if path := after.settings.env.get("PYTHONPATH"):
        return f"PYTHONPATH={shlex.quote(path)} {shlex.join(words)}"
    return shlex.join(words)


def _change(finding: Finding) -> str:
    assert finding.ratio
    return f"{finding.metric} {finding.ratio.value - 1:+.1%}"


def _row(finding: Finding) -> list[str]:
    name = "\n".join(textwrap.wrap(finding.metric, _METRIC_WIDTH, subsequent_indent="  "))
    verdict = finding.verdict or "not judged"
    if not (ratio := finding.ratio):
        return [name, "", "", "", "", verdict]
    levels = (format_metric(level, digits=4) for level in (ratio.before, ratio.after))
    interval = f"{ratio.low:.3f}-{ratio.high:.3f}" if ratio.high < 100 else f"{ratio.low:.3f}-"
    return [name, *levels, f"{ratio.value:.3f}", interval, verdict]


def _notes(comparison: Comparison) -> Iterator[str]:
    yield from dict.fromkeys(n for start in comparison.starts for n in start.measurement.notes)
    if comparison.test.rounds:
        for finding in comparison.test.findings():
            if finding.verdict and not finding.ratio:
                yield f"some starts did not measure {finding.metric}, or measured it as 0"
    before, after = (_first_attempt(comparison, side) for side in comparison.sides)
    if before and after:
        if before.fraction.value != after.fraction.value:
            yield f"the fraction was {before.fraction} before, and {after.fraction} after"
        paths = {side.settings.env.get("PYTHONPATH") for side in comparison.sides.values()}
        if len(paths) > 1 and before.engine and before.engine == after.engine:
            yield "both sides import the same SGLang; a checkout's PYTHONPATH ends in /python"
    if comparison.sides["before"].options.rehearse:
        yield "a rehearsal times a cut-down model, which says little about the full one"


def _first_attempt(comparison: Comparison, side: SideName) -> Attempt | None:
    return next((s.measurement.attempt for s in comparison.starts if s.side == side), None)


def _engine(comparison: Comparison, side: SideName) -> object:
    attempt = _first_attempt(comparison, side)
    return attempt.engine if attempt else None


def _side_as_json(side: Side, comparison: Comparison) -> dict[str, object]:
    settings = side.settings
    return {
        "python": settings.python,
        "flags": settings.flags,
        "env": settings.env,
        "engine": _engine(comparison, side.name),
    }


def _finding_as_json(finding: Finding) -> dict[str, object]:
    ratio = finding.ratio
    return {
        "name": finding.metric,
        "before": ratio and ratio.before,
        "after": ratio and ratio.after,
        "ratio": ratio and ratio.value,
        "interval": ratio and [ratio.low, ratio.high],
        "verdict": finding.verdict,
    }


def _start_as_json(start: Start) -> dict[str, object]:
    measurement = start.measurement
    return {
        "side": start.side,
        "round": start.round,
        "warm_up": start.round == WARM_UP,
        "metrics": measurement.metrics,
        "error": measurement.error,
        "evidence": str(near(measurement.evidence)),
    }
