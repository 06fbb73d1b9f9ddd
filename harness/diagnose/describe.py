"""A diagnosis as text: what happened, on which rank, the evidence, and what to do."""

from collections.abc import Sequence
from pathlib import Path

from harness.core.records import Diagnosis

MAX_QUOTE = 240


def describe_diagnosis(
    diagnosis: Diagnosis, circumstances: str = "", findings: Sequence[str] = ()
) -> str:
    label = diagnosis.rank_label
    headline = f"{diagnosis.category}{circumstances}"
    if diagnosis.role:
        headline += f", {diagnosis.role}"
    if label:
        headline += f", rank {label.removeprefix('rank ')}"
    lines = [f"{headline}: {diagnosis.summary}", *findings]
    if diagnosis.reported_by:
        lines.append(f"reported by {', '.join(diagnosis.reported_by[:16])}")
    for quote in diagnosis.evidence:
        text = quote.text
        if len(text) > MAX_QUOTE:
            text = f"{text[:MAX_QUOTE]}..."
        source = quote.source.removeprefix(f"{Path.cwd()}/")
        lines += [f"{source}:{quote.line}", f"  {text}"]
    lines += [diagnosis.advice, *diagnosis.notes]
    if diagnosis.fingerprint:
        lines.append(f"fingerprint {diagnosis.fingerprint}")
    return "\n".join(filter(None, lines))
