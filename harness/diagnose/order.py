"""Which errors the order of events rules out as the cause."""

from harness.diagnose.hits import Hit

NEARBY_LINES, NEARBY_S = 50, 60
AFTERMATH_LINES = 200

# After a kernel has faulted, CUDA fails whichever call comes next, and names the fault later.
_KERNEL_FAULTS = ("illegal-memory-access", "device-assert", "nan-output")
# The server goes on after these, but its answers are lost or wrong.
_HARM_REQUESTS = ("kv-transfer", "nan-output", "host-limit")
_TO_THE_SECOND = len("MMDDhh:mm:ss")


def without_noise(hits: list[Hit]) -> list[Hit]:
    """Programs log many errors that harm nothing. One counts if a sure failure follows at once."""
    sure = [hit for hit in hits if not _may_be_noise(hit)]
    if not sure:
        return [hit for hit in hits if not hit.was_survived or hit.event.level == "CRITICAL"]

    def counts(hit: Hit) -> bool:
        if not _may_be_noise(hit) or (hit.category != "unknown" and not hit.was_survived):
            return True
        return _is_just_before(hit, sure[0])

    return list(filter(counts, hits))


def is_final(hit: Hit) -> bool:
    """Whether the job cannot have survived it. A launcher may report a death before its cause."""
    role = hit.signature.role
    if role == "record":
        return hit.event.level == "FATAL"
    if hit.was_survived or hit.event.is_cut_short or (hit.name and hit.name.rule.is_aftermath):
        return False
    if role in ("root", "cause", "error"):
        return hit.signature.fatal or hit.event.ended_a_rank
    return role == "timeout"


def is_ruled_out(hit: Hit, end: Hit) -> bool:
    """Whether it is no cause of a final error: it is aftermath, or the server had got over it."""
    is_same_log = hit.quote.source == end.quote.source
    distance = hit.quote.line - end.quote.line
    if hit is end or hit.signature.role == "observed":
        return False
    if is_same_log and (distance == 0 or hit.quote.line in end.event.lines):
        return False
    if hit.was_survived or (hit.signature.role == "record" and is_same_log and distance < 0):
        # A library's line names no rank, so the progress after it may be another rank's.
        is_native = bool(hit.event.frames) and not hit.event.frames[0].path.endswith(".py")
        is_near = is_same_log and _is_just_before(hit, end)
        return not is_near or (hit.was_survived and not is_native)
    # A rank's traceback may have been caught. If much follows it, the job went on.
    is_sure = end.event.is_crash or end.signature.fatal or end.signature.role != "error"
    if (is_same_log and not is_sure and distance > AFTERMATH_LINES) or _is_reported_late(hit, end):
        return False
    if hit.event.time and end.event.time:
        times = hit.event.time[:_TO_THE_SECOND], end.event.time[:_TO_THE_SECOND]
        if times[0] != times[1]:
            return times[0] > times[1]
    return is_same_log and distance > 0


def _may_be_noise(hit: Hit) -> bool:
    if hit.name and hit.name.rule.is_transient:
        return True
    if hit.signature.role == "record":
        return hit.category not in _HARM_REQUESTS and hit.event.level != "FATAL"
    is_optional = hit.signature.category == "import-error" and not hit.was_serving
    return is_optional and hit.was_survived and not hit.event.is_of_a_rank


def _is_just_before(hit: Hit, failure: Hit) -> bool:
    if not 0 <= failure.quote.line - hit.quote.line <= NEARBY_LINES:
        return False
    if not (hit.event.time and failure.event.time):
        return True
    # Prefixes add times of other zones, so only minutes and seconds are compared.
    return (_seconds(failure.event.time) - _seconds(hit.event.time) + 1) % 3600 <= NEARBY_S


def _seconds(time: str) -> float:
    _, minutes, seconds = time.split(":")
    return int(minutes) * 60 + float(seconds)


def _is_reported_late(hit: Hit, end: Hit) -> bool:
    if end.category == "kernel-error" and hit.category in _KERNEL_FAULTS:
        return True
    # An aborted collective leaves junk in its output, on which kernels assert.
    is_junk = end.signature.role == "timeout" and hit.signature.category == "device-assert"
    return hit.signature.role == "root" and not is_junk
