"""Turn the ranks' timings into bandwidths, and judge them against the runner's profile."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from harness.core.runner import Runner
from harness.ep.blame import at_fault
from harness.ep.job import FIXED_SLOT_MODES, FP8_MODES, EpJob, Mode
from harness.ep.links import LINK_NAMES, Link, Links
from harness.ep.reports import Timing, Transfer
from harness.ep.traffic import crossings, fan_out

# A link that has fallen back to PCIe or TCP is far below SHARE_OF_PROFILE.
# Neither of these two shares is calibrated.
SHARE_OF_PROFILE = 0.5
SHARE_OF_MEDIAN = 0.75
LOW_LATENCY_SHARE = 0.4  # its waits weigh more
# A smaller transfer measures latency, not bandwidth.
MIN_JUDGED_BYTES = 64 << 20


class LinkRate(msgspec.Struct):
    """The busiest rank's, in its busier direction. For HBM, all ranks' reads and writes."""

    link: Link
    bytes: int
    gbps: float
    floor_gbps: float | None  # None: there is nothing to judge it by

    @property
    def is_slow(self) -> bool:
        return self.gbps < (self.floor_gbps or 0)


class OperationRate(msgspec.Struct):
    operation: str
    mode: Mode
    tokens: int
    latency_us: float  # of the slowest rank
    logical_gbps: float  # DeepEP's, with the rows that stay; for all-reduce, nccl-tests' algbw
    bus_gbps: float  # nccl-tests'
    links: list[LinkRate]


class PairRate(LinkRate):
    source: int
    target: int


class Rates(msgspec.Struct):
    copy_gbps: float  # of one device, counting reads and writes
    operations: list[OperationRate]
    pairs: list[PairRate]
    judged: int  # how many of these figures had a floor


def measure(
    job: EpJob, runner: Runner, timings: Sequence[Timing], transfers: Sequence[Transfer]
) -> Rates:
    copy_gbps = statistics.median(
        _gbps(2 * t.bytes, t.seconds) for t in transfers if t.rank == t.target
    )
    links, by_operation = Links(job, runner, copy_gbps), defaultdict(list)
    for timing in timings:
        by_operation[timing.mode, *timing.operations].append(timing)
    operations = [_operation(job, links, of_ranks) for of_ranks in by_operation.values()]
    pairs = _pairs(links, [transfer for transfer in transfers if transfer.rank != transfer.target])
    figures = [*pairs, *(link for operation in operations for link in operation.links)]
    return Rates(copy_gbps, operations, pairs, sum(bool(rate.floor_gbps) for rate in figures))


def describe_slowness(rates: Rates) -> str | None:
    """A line for the log. A slow pair explains slow operations, so it goes first."""
    if pairs := [pair for pair in rates.pairs if pair.is_slow]:
        worst = min(pairs, key=lambda pair: pair.gbps)
        common = set.intersection(*({pair.source, pair.target} for pair in pairs))
        text = f"rank {worst.source} to rank {worst.target} {_shortfall(worst)}"
        return f"ep slow: {text} ({len(pairs)} of {len(rates.pairs)} pairs){at_fault(common)}"
    for rate in rates.operations:
        for link in (link for link in rate.links if link.is_slow):
            return f"ep slow: {rate.mode} {rate.operation} {_shortfall(link)}"
    return None


def _operation(job: EpJob, links: Links, timings: Sequence[Timing]) -> OperationRate:
    mode, operations, ranks = timings[0].mode, timings[0].operations, len(job.places)
    seconds, tokens = max(timing.seconds for timing in timings), job.shape.tokens_in(mode)
    batch_bytes = tokens * job.shape.row_bytes(is_fp8=False)
    flows: dict[tuple[int, int], float] = defaultdict(float)
    for operation, timing, peer in itertools.product(operations, timings, range(ranks)):
        if operation == "all-reduce":  # a shard there, and one back
            flows[timing.rank, peer] += 2 * batch_bytes / ranks
        elif operation == "dispatch":
            flows[timing.rank, peer] += timing.rows_to[peer] * job.shape.row_bytes(
                mode in FP8_MODES
            )
        else:
            flows[peer, timing.rank] += timing.rows_to[peer] * job.shape.row_bytes(is_fp8=False)
    moved = sum(flows.values())
    if job.uses_streams:  # each byte read once and written once
        loads: dict[Link, float] = {"hbm": moved}
        if mode != "all-reduce":
            loads["hbm"] += len(operations) * ranks * batch_bytes
    elif job.backend.startswith("deepep") and links.topology.nodes > 1:
        is_fp8 = operations == ["dispatch"] and mode in FP8_MODES
        loads = _forwarded(job, links, tokens * job.shape.row_bytes(is_fp8))
    else:
        loads = _busiest(flows.items(), links)
    floors = {}
    if job.backend != "torch":  # whose operations spend much of their time off the link
        # The other links wait for the fullest, so they are not slow for carrying less.
        fullest = max(loads, key=lambda link: loads[link] / (links.expected_gbps.get(link) or 1))
        share = SHARE_OF_PROFILE
        if mode in FIXED_SLOT_MODES:
            share = LOW_LATENCY_SHARE
        floors[fullest] = _floor_gbps(links, fullest, loads[fullest], share)
    logical_bytes = moved / ranks
    if mode == "all-reduce":
        logical_bytes = batch_bytes
    return OperationRate(
        "+".join(operations),
        mode,
        tokens,
        round(seconds * 1e6, 1),
        _gbps(logical_bytes, seconds),
        _gbps(moved / ranks * (ranks - 1) / ranks, seconds),
        [
            LinkRate(link, round(size), _gbps(size, seconds), floors.get(link))
            for link, size in loads.items()
        ],
    )


def _forwarded(job: EpJob, links: Links, batch_bytes: int) -> dict[Link, float]:
    """DeepEP sends a token to a node once, and NVLink takes it on from there."""
    topology = links.topology
    counts = crossings(topology, *fan_out(job.shape, topology, max_nodes=topology.nodes))
    return {
        "network": batch_bytes * counts["rdma"],
        links.between_gpus: batch_bytes * counts["nvlink"],
    }


def _busiest(flows: Iterable[tuple[tuple[int, int], float]], links: Links) -> dict[Link, float]:
    ports: dict[Link, dict[tuple[str, int], float]] = defaultdict(lambda: defaultdict(float))
    for (source, target), size in flows:
        if source != target:
            for port in (("out", source), ("in", target)):
                ports[links.between(source, target)][port] += size
    return {link: max(loads.values()) for link, loads in ports.items()}


def _pairs(links: Links, transfers: Sequence[Transfer]) -> list[PairRate]:
    pairs = []
    for transfer in sorted(transfers, key=lambda transfer: (transfer.rank, transfer.target)):
        link = links.between(transfer.rank, transfer.target)
        size = transfer.bytes
        if link == "hbm":  # each byte is read and written
            size *= 2
        floor = _floor_gbps(links, link, size, SHARE_OF_PROFILE)
        gbps = _gbps(size, transfer.seconds)
        pairs.append(PairRate(link, size, gbps, floor, transfer.rank, transfer.target))
    for link in {pair.link for pair in pairs if pair.bytes >= MIN_JUDGED_BYTES}:
        alike = [pair for pair in pairs if pair.link == link]
        floor = round(statistics.median(pair.gbps for pair in alike) * SHARE_OF_MEDIAN, 1)
        for pair in alike:
            pair.floor_gbps = max(pair.floor_gbps or 0, floor)
    return pairs


def _floor_gbps(links: Links, link: Link, size_bytes: float, share: float) -> float | None:
    expected = links.expected_gbps.get(link)
    if not expected or size_bytes < MIN_JUDGED_BYTES:
        return None
    return round(expected * share, 1)


def _shortfall(rate: LinkRate) -> str:
    return f"moves {rate.gbps:g} GB/s over {LINK_NAMES[rate.link]}, under {rate.floor_gbps:g}"


def _gbps(size_bytes: float, seconds: float) -> float:
    return float(f"{size_bytes / seconds / 1e9:.4g}")
