"""Choose the cause among the hits: first by order, then by strength. A pure function."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.diagnose.blame import named_culprit, reporters
from harness.diagnose.hits import Hit
from harness.diagnose.ranks import RankLayout
from harness.diagnose.signature import STRENGTH

# A library's line names no rank, so progress this soon after it may be another rank's.
NEARBY_LINES = 50

_VAGUE = ("unknown", "engine-bug")
# After a kernel has faulted, CUDA fails whichever call comes next, and names the fault later.
_KERNEL_FAULTS = ("illegal-memory-access", "device-assert", "nan-output")
# The server goes on after these, but its answers are lost or wrong.
_HARM_REQUESTS = ("kv-transfer", "nan-output", "host-limit")
_TO_THE_SECOND = len("MMDDhh:mm:ss")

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
    ends = [end for hits in failures if (end := next(filter(_is_final, hits), None))]
    in_time = [[h for h in hits if not any(_is_beside(h, e) for e in ends)] for hits in failures]
    first = _strongest(in_time) or strongest
    # Of two reports of one kind of failure, the stronger says more.
    if first.category == strongest.category and not strongest.was_survived:
        first = strongest
    if first.category != strongest.category:
        return Cause(first, strongest, is_rival_later=not strongest.was_survived)
    return Cause(first, _error_before(first, in_time))


def _failures(logs: Logs, layout: RankLayout) -> list[list[Hit]]:
    everything = [hit for hits in logs for hit in hits]
    bystanders = {layout.global_rank(label) for label in reporters(everything)} - {None}

    def counts(hit: Hit, hits: Sequence[Hit]) -> bool:
        if hit.signature.role == "death":
            return layout.global_rank(named_culprit(hit, hits)) not in bystanders
        return hit.signature.role in STRENGTH and not (hit.was_survived and _is_transient(hit))

    kept = ([hit for hit in hits if counts(hit, hits)] for hits in logs)
    return [sorted(hits, key=lambda hit: hit.quote.line) for hits in kept]


def _is_transient(hit: Hit) -> bool:
    if hit.name and hit.name.rule.is_transient:
        return True
    if hit.signature.role == "record":
        return hit.category not in _HARM_REQUESTS and hit.event.level != "FATAL"
    return hit.signature.category == "import-error" and not hit.was_serving  # an optional one


def _is_final(hit: Hit) -> bool:
    """Whether the job cannot have survived it. A launcher may report a death before its cause."""
    role = hit.signature.role
    if role == "record":
        return hit.event.level == "FATAL"
    if (
        hit.was_survived
        or hit.event.is_cut_short
        or role not in ("root", "cause", "timeout", "error")
    ):
        return False
    is_process_dead = any(f.path.endswith("multiprocessing/process.py") for f in hit.event.frames)
    return role == "timeout" or hit.signature.fatal or hit.event.ended_a_rank or is_process_dead


def _is_beside(hit: Hit, end: Hit) -> bool:
    """Whether it is no cause of `end`: it is aftermath, or the server had got over it."""
    is_same_log = hit.quote.source == end.quote.source
    if hit is end or hit.signature.role == "observed":
        return False
    if is_same_log and (hit.quote.line == end.quote.line or hit.quote.line in end.event.lines):
        return False
    if hit.was_survived:
        is_near = is_same_log and 0 < end.quote.line - hit.quote.line <= NEARBY_LINES
        is_native = bool(hit.event.frames) and not hit.event.frames[0].path.endswith(".py")
        return not (is_near and is_native)
    if end.category == "kernel-error" and hit.category in _KERNEL_FAULTS:
        return False
    # The driver and the kernel report late. But an aborted collective leaves junk, which asserts.
    if hit.signature.role == "root":
        is_junk = end.signature.role == "timeout" and hit.signature.category == "device-assert"
        if not is_junk:
            return False
    if hit.event.time and end.event.time:
        times = hit.event.time[:_TO_THE_SECOND], end.event.time[:_TO_THE_SECOND]
        if times[0] != times[1]:
            return times[0] > times[1]
    return is_same_log and hit.quote.line > end.quote.line


def _strongest(logs: Logs) -> Hit | None:
    """Among equals, the earliest."""
    firsts = [first for hits in logs if (first := _strongest_of_log(hits))]
    if not firsts:
        return None
    best = [hit for strength, hit in firsts if strength == min(s for s, _ in firsts)]
    if all(hit.event.time for hit in best):
        return min(best, key=lambda hit: hit.event.time or "")
    return best[0]


def _strongest_of_log(hits: Sequence[Hit]) -> tuple[int, Hit] | None:
    ranked, has_error = [], False
    for hit in hits:
        strength = _strength(hit, has_error)
        has_error |= hit.signature.role == "error" or strength == STRENGTH["error"]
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


def _strength(hit: Hit, follows_an_error: bool) -> int:
    role = hit.signature.role
    if hit.event.is_cut_short:
        return STRENGTH["record"]
    if role == "record" and hit.name and hit.name.rule.explains_later_errors:
        return STRENGTH["cause"]
    # A rank that dies makes the others time out, and the other way round: the earlier wins.
    if (role == "error" and hit.event.ended_a_rank) or (role == "death" and not follows_an_error):
        return STRENGTH["timeout"]
    if role == "record" and (_is_final(hit) or hit.category not in ("unknown", "network-fault")):
        return STRENGTH["error"]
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
