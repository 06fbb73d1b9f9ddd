"""Find the rank at fault. A rank that only reported the fault is never blamed."""

from collections import defaultdict
from collections.abc import Sequence
from signal import SIGABRT

from harness.diagnose.hits import Hit
from harness.diagnose.ranks import RankLayout

_CAN_TELL_BY_SILENCE = ("rank-died", "collective-timeout")
_MAX_RANKS = 1 << 16


def reporters(hits: Sequence[Hit]) -> list[str]:
    """The ranks that reported a fault in another rank."""
    complaints = (h for h in hits if h.signature.blames == "peer" and h.signature.role != "support")
    labels = (
        hit.event.label for hit in complaints if hit.signature.role not in ("observed", "death")
    )
    return list(dict.fromkeys(filter(None, labels)))


def named_culprit(hit: Hit, hits: Sequence[Hit]) -> str | None:
    """The label of the rank that the message itself names."""
    facts = hit.facts
    if "culprit_label" in facts:
        return str(facts["culprit_label"])
    if isinstance(local := facts.get("local_culprit"), int):  # torchrun gives the rank elsewhere
        same = (h.facts for h in hits if h.quote.source == hit.quote.source)
        rank = next((f["global_rank"] for f in same if f.get("local_rank") == local), local)
        return f"rank {rank}"
    if isinstance(facts.get("culprit"), int):
        return f"rank {facts['culprit']}"
    return None


def blame(cause: Hit, hits: Sequence[Hit], layout: RankLayout) -> tuple[str | None, Hit | None]:
    """The label of the rank at fault, and the hit that shows it if that is not `cause`."""
    if cause.signature.blames == "reporter":
        if cause.event.label:
            return cause.event.label, None
        return _aborted(cause, hits)
    if label := named_culprit(cause, hits):
        return label, None
    if cause.signature.role == "observed" and "pid" in cause.facts:  # a process that is no rank
        return None, None
    for hit in hits:
        if hit.signature.role == "support" and "culprit_label" in hit.facts:
            return named_culprit(hit, hits), hit
    if straggler := _straggler(hits):
        return straggler.event.label, straggler
    if cause.signature.category in _CAN_TELL_BY_SILENCE and 0 < (layout.size or 0) < _MAX_RANKS:
        silent = set(range(layout.size or 0)) - set(map(layout.global_rank, reporters(hits)))
        if len(silent) == 1 and reporters(hits):
            return f"rank {silent.pop()}", None
    return None, None


def _aborted(cause: Hit, hits: Sequence[Hit]) -> tuple[str | None, Hit | None]:
    """A C++ exception has no label, but the launcher says which rank it ended."""
    if cause.signature.role == "error" and cause.signature.fatal:
        for hit in hits:
            if hit.quote.source == cause.quote.source and hit.facts.get("exit_code") == -SIGABRT:
                label = named_culprit(hit, hits)
                if label in reporters(hits):
                    return None, None
                return label, hit
    return None, None


def _straggler(hits: Sequence[Hit]) -> Hit | None:
    """The one rank of a process group that has enqueued fewer collectives than all the others."""
    groups: dict[object, dict[str, tuple[int, Hit]]] = defaultdict(dict)
    for hit in hits:
        if hit.event.label and isinstance(enqueued := hit.facts.get("last_enqueued"), int):
            groups[hit.facts.get("group")][hit.event.label] = enqueued, hit
    for ranks in groups.values():
        behind = sorted(ranks.values(), key=lambda entry: entry[0])
        if len(behind) > 1 and behind[0][0] < behind[1][0]:
            _, last = behind[0]
            if last.event.label in reporters(hits):
                return None
            return last
    return None
