"""What each phase took of a GPU, from the start-up log of any number of ranks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

_FREE = re.compile(r"avail mem=(\d+(?:\.\d+)?)")
_USAGE = re.compile(r"mem usage=(-?\d+(?:\.\d+)?)")
_GRAPHS = re.compile(r"Capture .*graph end", re.IGNORECASE)
_COMMUNICATORS = re.compile(r"Init (torch distributed|parallel) ends")
_RANK = re.compile(r"\b[A-Z_]*[A-Z]P\d+\b")


def weights_and_pools_gib(lines: Iterable[str]) -> tuple[float | None, float | None]:
    """Each on the rank that has most of it. A draft model's are added to the target's."""
    weights, pools = defaultdict[str, float](float), defaultdict[str, float](float)
    last_free: dict[str, float] = {}
    for line in lines:
        if not (match := _FREE.search(line)):
            continue
        rank, free = _rank_of(line), float(match[1])
        before = last_free.get(rank)
        if "Load weight end" in line:
            if usage := _USAGE.search(line):
                weights[rank] += float(usage[1])
        elif "Memory pool end" in line and before is not None:
            pools[rank] += before - free
        last_free[rank] = free
    return _most(weights), _most(pools)


def graphs_gib(lines: Iterable[str]) -> float:
    return _usage_gib(lines, _GRAPHS) or 0


def communicators_gib(lines: Iterable[str]) -> float | None:
    return _usage_gib(lines, _COMMUNICATORS)


def _usage_gib(lines: Iterable[str], phase: re.Pattern[str]) -> float | None:
    by_rank = defaultdict[str, float](float)
    for line in filter(phase.search, lines):
        if usage := _USAGE.search(line):
            by_rank[_rank_of(line)] += float(usage[1])
    return _most(by_rank)


def _rank_of(line: str) -> str:
    return " ".join(_RANK.findall(line.partition("]")[0]))


def _most(gib_by_rank: Mapping[str, float]) -> float | None:
    return round(max(gib_by_rank.values()), 2) if gib_by_rank else None
