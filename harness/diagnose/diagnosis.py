"""Read logs and diagnose them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import HarnessError, InputError
from harness.core.records import Diagnosis
from harness.core.secrets import hide
from harness.diagnose.cause import find_cause
from harness.diagnose.hits import Hit
from harness.diagnose.ranks import RankLayout
from harness.diagnose.rules import compile_rules
from harness.diagnose.scanner import Scanner
from harness.diagnose.signature import Signature, load_signatures
from harness.diagnose.sources import Log, LogReader
from harness.diagnose.verdict import explain, fingerprint_of, layout_of


class DiagnosedError(HarnessError):
    """A failure that carries its own diagnosis, since no server's attempt holds one."""

    def __init__(self, message: str, diagnosis: Diagnosis) -> None:
        super().__init__(message)
        self.diagnosis = diagnosis


@dataclass(frozen=True)
class Reading:
    diagnosis: Diagnosis
    cause: Hit | None
    launch: bytes  # the argument dump of the launch that failed, or of the last one


def project_signatures(root: Path, extra: Iterable[str | Path] | None = None) -> list[Signature]:
    paths = [Path(path) for path in extra or ()]
    if (root / "signatures").is_dir():
        paths.append(root / "signatures")
    return load_signatures(paths)


def diagnose_files(
    names: Iterable[str | Path],
    signatures: Sequence[Signature],
    layout: RankLayout | None = None,
    needs_text: bool = False,
) -> Reading:
    reader = LogReader()
    reading = diagnose_logs(reader.logs(map(str, names)), signatures, layout)
    if needs_text and not reader.has_read_text:  # an empty log must not count as a healthy one
        raise InputError(f"nothing to diagnose: {'; '.join(reader.notes)}")
    reading.diagnosis.notes += reader.notes
    return reading


def diagnose_failure(message: str, signatures: Sequence[Signature]) -> Diagnosis:
    """For the message of something that is known to have failed, so never `none`."""
    message = hide(message)  # first, since half of a secret would not be recognised
    for text in (message, f"Exception: {message[:200]}"):
        log = ("message", iter([text.encode(errors="replace")]))
        if (found := diagnose_logs([log], signatures).diagnosis).fingerprint:
            return found
    fingerprint = fingerprint_of("unknown", "message", message.partition("\n")[0][:200])
    return Diagnosis(category="unknown", summary=message, fingerprint=fingerprint)


def diagnose_logs(
    logs: Iterable[Log], signatures: Sequence[Signature], layout: RankLayout | None = None
) -> Reading:
    """One verdict for all the logs. Their own argument dump gives `layout` unless it is known."""
    rules = compile_rules(signatures)
    counts = Counter[str]()
    hits_by_log, launch = [], b""
    for name, chunks in logs:
        scanner = Scanner(rules, name, counts)
        for chunk in chunks:
            scanner.feed(chunk)
        hits_by_log.append(scanner.finish())
        launch = scanner.launch or launch
    if not (cause := find_cause(hits_by_log, layout or layout_of(launch))):
        return Reading(Diagnosis(), None, launch)
    launch = cause.hit.launch or launch
    hits = [hit for hits in hits_by_log for hit in hits]
    return Reading(explain(cause, hits, layout or layout_of(launch), launch), cause.hit, launch)
