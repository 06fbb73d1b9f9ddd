"""What the state of the host adds to a diagnosis."""

from collections.abc import Sequence
from pathlib import Path

from harness.core.attempt_folders import SNAPSHOT_FILE
from harness.core.errors import InputError
from harness.core.records import Diagnosis
from harness.runtime.doctor.describe import headline
from harness.runtime.doctor.judge import judge
from harness.runtime.doctor.rule import HostRule
from harness.runtime.doctor.snapshot import Snapshot, read_snapshots


def host_notes(
    diagnosis: Diagnosis, snapshots: Sequence[Snapshot], rules: Sequence[HostRule]
) -> list[str]:
    return [
        f"the host may be why ({f.certainty}): {headline(f, len(snapshots) > 1)}. {f.remedy}"
        for f in judge(snapshots, rules)
        if f.severity != "unknown" and {diagnosis.category, diagnosis.signature} & {*f.explains}
    ]


def notes_from_evidence(diagnosis: Diagnosis, rules: Sequence[HostRule]) -> list[str]:
    """Uses the host.json beside the log that shows the cause, if there is one."""
    logs = (Path(quote.source) for quote in diagnosis.evidence[:1])
    file = next((log.with_name(SNAPSHOT_FILE) for log in logs if log.is_file()), None)
    if not file or not file.exists():
        return []
    try:
        notes = host_notes(diagnosis, read_snapshots(file), rules)
    except InputError as error:
        notes = [f"left out {error}"]
    return [note for note in notes if note not in diagnosis.notes]
