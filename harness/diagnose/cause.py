"""Choose the cause among the hits: first by order, then by strength. A pure function."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.diagnose.blame import named_culprit, reporters
from harness.diagnose.hits import Hit
from harness.diagnose.order import is_final, is_ruled_out, without_noise
from harness.diagnose.ranks import RankLayout
from harness.diagnose.signature import STRENGTH

_VAGUE = ("unknown", "engine-bug")
_NAMED_RECORD = STRENGTH["error"] + 0.5  # an exception says more

Logs = Sequence[Sequence[Hit]]


@dataclass(frozen=True)
class Cause:
    hit: Hit
    rival: Hit | None = None  # an error of another kind, which may be the cause instead
    is_rival_later: bool = False


def find_cause(logs: Logs, layout: RankLayout) -> Cause | None:
    failures = _failures(logs, layout)
    if not (strongest := _strongest(failures)):
        return None
    ends = [end for hits in failures if (end := next(filter(is_final, hits), None))]
    in_time = [[h for h in hits if not any(is_ruled_out(h, e) for e in ends)] for hits in failures]
    first = _strongest(in_time) or strongest
    # Of two reports of one kind of failure, the stronger says more.
    if first.category == strongest.category and not strongest.was_survived:
        first = strongest
    if first.category != strongest.category:
        is_same_log = strongest.quote.source == first.quote.source
        is_earlier = is_same_log and strongest.quote.line < first.quote.line
        return Cause(first, strongest, is_rival_later=not is_earlier)
    return Cause(first, _error_before(first, in_time))


def _failures(logs: Logs, layout: RankLayout) -> list[list[Hit]]:
    everything = [hit for hits in logs for hit in hits]
    bystanders = {layout.global_rank(label) for label in reporters(everything)} - {None}

    def counts(hit: Hit, hits: Sequence[Hit]) -> bool:
        if hit.signature.role == "death":
            return layout.global_rank(named_culprit(hit, hits)) not in bystanders
        return hit.signature.role in STRENGTH

    kept = ([hit for hit in hits if counts(hit, hits)] for hits in logs)
    return [without_noise(sorted(hits, key=lambda hit: hit.quote.line)) for hits in kept]


def _strongest(logs: Logs) -> Hit | None:
    """Among equals, the earliest."""
    firsts = [first for hits in logs if (first := _strongest_of_log(hits))]
    if not firsts:
        return None
    best = [hit for strength, hit in firsts if strength == min(s for s, _ in firsts)]
    if all(hit.event.time for hit in best):
        return min(best, key=lambda hit: hit.event.time or "")
    return best[0]


def _strongest_of_log(hits: Sequence[Hit]) -> tuple[float, Hit] | None:
    ranked, has_error = [], False
    for hit in hits:
        strength = _strength(hit, has_error)
        has_error |= hit.signature.role == "error" or strength == _NAMED_RECORD
        ranked.append((strength, hit))
    if not ranked:
        return None
    strength, first = min(ranked, key=lambda entry: entry[0])
    equals = [hit for other, hit in ranked if other == strength]
    # One line can fit two signatures. The narrower is listed first.
    same_line = (hit for hit in equals if hit.quote.line == first.quote.line)
    first = min(same_line, key=lambda hit: hit.signature.order)
    # Code that catches a bare exception often raises one that says what it meant.
    if first.category in _VAGUE:
        raised_from_it = (h for h in equals if h.site and h.quote.line in first.event.lines)
        first = next((hit for hit in raised_from_it if hit.category not in _VAGUE), first)
    return strength, first


def _strength(hit: Hit, follows_an_error: bool) -> float:
    role = hit.signature.role
    if hit.event.is_cut_short:
        return STRENGTH["record"]
    if hit.name and hit.name.rule.is_aftermath:
        return STRENGTH["secondary"]
    # A rank that dies makes the others time out, and the other way round: the earlier wins.
    has_ended_a_rank = role == "error" and hit.event.ended_a_rank and not hit.was_survived
    if has_ended_a_rank or (role == "death" and not follows_an_error):
        return STRENGTH["timeout"]
    if role == "record" and hit.name and hit.name.rule.explains_later_errors:
        return STRENGTH["timeout"]
    if role == "record" and (is_final(hit) or hit.category not in ("unknown", "network-fault")):
        return _NAMED_RECORD
    if role == "secondary" and hit.category == "unknown":  # it gives no reason, and a record may
        return STRENGTH["record"]
    return STRENGTH[role]


def _error_before(cause: Hit, logs: Logs) -> Hit | None:
    """A death or a hang gives no reason, so an error just before it may be one."""
    if cause.category not in ("rank-died", "stall") and cause.signature.role != "timeout":
        return None
    errors = (
        hit
        for hits in logs
        for hit in hits
        if hit.signature.role in ("error", "record") and not hit.was_survived
    )
    return next((hit for hit in errors if hit.category != cause.category), None)
