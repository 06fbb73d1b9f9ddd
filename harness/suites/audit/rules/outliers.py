"""A fraction far from those of other tests of the same shape.

The fraction sets the reserve whatever the weights are, so different models need much the same one
on the same runner and in the same layout.
"""

from collections import defaultdict
from collections.abc import Iterator

from harness.serving.fraction import LOCK_SOURCES
from harness.suites.audit.finding import AuditFinding
from harness.suites.audit.suite import AuditCase, Suite

LEAST_PEER_FILES = 2
LEAST_GAP = 0.04


def outlying_fractions(suite: Suite) -> Iterator[AuditFinding]:
    by_shape: dict[object, list[tuple[AuditCase, float, str]]] = defaultdict(list)
    for case in suite.cases:
        if not case.choice:
            continue
        fraction, variant = case.choice.fraction, case.launch.server_variant
        if fraction.value and fraction.source in ("test", *LOCK_SOURCES):
            kind = case.launch.role.kind if case.launch.role else None
            shape = (case.runner.name, variant.tp, variant.dp, variant.pp, bool(variant.mtp), kind)
            by_shape[shape].append((case, fraction.value, fraction.source))
    for group in by_shape.values():
        for case, value, source in group:
            # Variants of one file tend to share one number, so they do not count as peers.
            peers = [(c.launch.file, v) for c, v, _ in group if c.launch.file != case.launch.file]
            values, files = [value for _, value in peers], {file for file, _ in peers}
            if source == "test" and len(files) >= LEAST_PEER_FILES and _is_outlier(value, values):
                span = " to ".join(f"{edge:g}" for edge in sorted({min(values), max(values)}))
                message = f"{value:g}, where {len(files)} other files of this shape use {span}"
                yield AuditFinding.about(case, "outlier", "warning", message)


def _is_outlier(value: float, peers: list[float]) -> bool:
    """Farther from its peers than they are from each other."""
    gap = max(value - max(peers), min(peers) - value)
    return round(gap, 6) >= max(LEAST_GAP, round(max(peers) - min(peers), 6))
