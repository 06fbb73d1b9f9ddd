"""What each phase of a solo launch took of the GPU, from its log and its memory trace."""

import re
from collections.abc import Iterable, Sequence

from harness.core.errors import InputError
from harness.core.records import SoloRecord

_FREE = re.compile(r"avail mem=(\d+\.\d+)")
_USAGE = re.compile(r"mem usage=(-?\d+\.\d+)")
_LOAD_BEGIN, _LOAD_END, _POOL_END = "Load weight begin", "Load weight end", "Memory pool end"
_CAPTURE_END = re.compile(r"Capture .*graph end", re.IGNORECASE)


def memory_by_phase(
    log: Iterable[str],
    free_gib: Sequence[float],
    ready_index: int,
    solo: SoloRecord,
) -> dict[str, float]:
    """`free_gib` is the memory trace, which had reached `ready_index` when the server was ready.

    The filler is left out of every phase, and counts against the headroom.
    """
    at_start = free_gib[0] - solo.excess_gib  # so that no other process's memory counts as ours
    before_load, weights, pools, graphs = _read_log(log)
    at_ready, headroom = free_gib[ready_index], min(free_gib)
    after_pools = before_load - weights - pools
    values = {
        "free_at_start_gib": at_start,
        "context_gib": at_start - before_load - solo.assumed_gib("start"),
        "weights_gib": weights - solo.assumed_gib("loading"),
        "buffers_gib": after_pools - graphs - at_ready - solo.assumed_gib("buffers"),
        "graphs_gib": graphs,
        "start_peak_gib": at_ready - min(free_gib[: ready_index + 1]),
        "serving_gib": at_ready - min(free_gib[ready_index:]),
        "pools_gib": pools,
        "outside_pools_gib": at_start - pools - headroom - solo.assumed_gib(),
        "headroom_gib": headroom,
    }
    return {name: round(gib, 2) for name, gib in values.items()}


def _read_log(lines: Iterable[str]) -> tuple[float, float, float, float]:
    """The memory that was free before the weights, and what weights, pools and graphs took."""
    before_load, weights, pools, graphs = None, list[float](), list[float](), list[float]()
    previous = 0.0
    for line in lines:
        if not (free := _FREE.search(line)):
            continue
        usage = _USAGE.search(line)
        if _LOAD_BEGIN in line and before_load is None:
            before_load = float(free[1])
        elif _LOAD_END in line and usage:
            weights.append(float(usage[1]))
        elif _POOL_END in line:
            pools.append(previous - float(free[1]))
        elif _CAPTURE_END.search(line) and usage:
            graphs.append(float(usage[1]))
        previous = float(free[1])
    for words, found in ((_LOAD_BEGIN, before_load), (_LOAD_END, weights), (_POOL_END, pools)):
        if not found:
            raise InputError(f"solo mode cannot mirror this release, which logs no `{words}`")
    assert before_load
    return before_load, sum(weights), sum(pools), sum(graphs)
