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
    headline += f", rank {label.removeprefix('rank ')}" if label else ""
    lines = [f"{headline}: {diagnosis.summary}", *findings]
    if diagnosis.reported_by:
        lines += [f"reported by {', '.join(diagnosis.reported_by[:16])}"]
    for quote in diagnosis.evidence:
        text = quote.text[:MAX_QUOTE] + ("..." if len(quote.text) > MAX_QUOTE else "")
        source = quote.source.removeprefix(f"{Path.cwd()}/")
        lines += [f"{source}:{quote.line}", f"  {text}"]
    lines += [diagnosis.advice, *diagnosis.notes]
    lines += [f"fingerprint {diagnosis.fingerprint}"] if diagnosis.fingerprint else []
    return "\n".join(filter(None, lines))
