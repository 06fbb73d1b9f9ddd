"""Share out work so that the last shard ends soonest. The same input gives the same shards."""

import heapq
import itertools
import math
from bisect import bisect_left
from collections.abc import Mapping

Work = tuple[float, str]  # seconds, and an id


def pack(seconds: Mapping[str, float], size: int) -> list[list[str]]:
    """Longest first, as SGLang does, and then every exchange that shortens the longest shard."""
    shards: list[list[Work]] = [[] for _ in range(size)]
    loads = [(0.0, index) for index in range(size)]
    for id in sorted(seconds, key=lambda id: (-seconds[id], id)):
        load, index = loads[0]
        shards[index].append((seconds[id], id))
        heapq.heapreplace(loads, (load + seconds[id], index))
    while _shorten_longest(shards):
        pass
    return [[id for _, id in sorted(shard, key=lambda w: (-w[0], w[1]))] for shard in shards]


def size_for(seconds: Mapping[str, float], budget_s: float) -> int:
    """The fewest shards that keep to the budget. What is over it alone gets a shard to itself."""

    def is_kept(shard: list[str]) -> bool:
        times = [seconds[id] for id in shard]
        return sum(times) <= max([budget_s, *times])

    least = math.ceil(sum(min(time, budget_s) for time in seconds.values()) / budget_s)
    return next(n for n in itertools.count(least or 1) if all(map(is_kept, pack(seconds, n))))


def _shorten_longest(shards: list[list[Work]]) -> bool:
    longest = max(shards, key=_load)
    best_gain, best = 0.5, None  # less than a second is not worth a change
    for other in shards:
        gap = _load(longest) - _load(other)
        if gap <= 1:
            continue
        offers = sorted([(0.0, ""), *other])  # taking nothing back is a plain move
        for given in longest:
            ideal = bisect_left(offers, (given[0] - gap / 2, ""))
            for taken in offers[max(ideal - 1, 0) : ideal + 1]:
                moved = given[0] - taken[0]
                if (gain := min(moved, gap - moved)) > best_gain:
                    best_gain, best = gain, (other, given, taken)
    if not best:
        return False
    other, given, taken = best
    longest.remove(given)
    other.append(given)
    if taken[1]:
        other.remove(taken)
        longest.append(taken)
    return True


def _load(shard: list[Work]) -> float:
    return sum(seconds for seconds, _ in shard)
