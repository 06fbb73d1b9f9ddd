"""What each phase of a solo launch took of the GPU, from its log and its memory trace."""

from collections.abc import Iterable, Sequence

from harness.core.errors import InputError
from harness.core.records import SoloRecord
from harness.engines.logged_sizes import graphs_gib, weights_and_pools_gib
from harness.engines.memory_lines import read_memory_lines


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


def _read_log(log: Iterable[str]) -> tuple[float, float, float, float]:
    """The memory that was free before the weights, and what weights, pools and graphs took."""
    lines = list(log)
    before_load = read_memory_lines(lines).free_before_load_gib
    weights, pools = weights_and_pools_gib(lines)
    if before_load is None or weights is None or pools is None:
        found = {
            "Load weight begin": before_load,
            "Load weight end": weights,
            "Memory pool end": pools,
        }
        words = next(words for words, gib in found.items() if gib is None)
        raise InputError(f"solo mode cannot mirror this release, which logs no `{words}`")
    return before_load, weights, pools, graphs_gib(lines)
