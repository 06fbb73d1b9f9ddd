"""From the ranks' timings to labelled bandwidths, judged against the runner. A pure function."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from harness.ep.blame import at_fault
from harness.ep.job import FP8_MODES, Job, Mode
from harness.ep.reports import Timing, Transfer
from harness.spec.runner import Runner

# A link that has fallen back to PCIe or TCP is far below the first. Neither is calibrated.
SHARE_OF_PROFILE = 0.5
SHARE_OF_MEDIAN = 0.75
# Less than this measures latency.
MIN_JUDGED_BYTES = 64 << 20

Link = Literal["hbm", "nvlink", "peer", "network", "host"]
LINK_NAMES: dict[Link, str] = {
    "hbm": "HBM",
    "nvlink": "NVLink",
    "peer": "GPU to GPU",
    "network": "network",
    "host": "host memory",
}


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


def measure(
    job: Job, runner: Runner, timings: Sequence[Timing], transfers: Sequence[Transfer]
) -> Rates:
    copy_gbps = statistics.median(
        _gbps(2 * t.bytes, t.seconds) for t in transfers if t.rank == t.target
    )
    expected = {"hbm": copy_gbps, "nvlink": runner.nvlink_gbps, "network": runner.rdma_gbps}
    links = _Links(job, runner, {link: gbps for link, gbps in expected.items() if gbps})
    by_operation = defaultdict(list)
    for timing in timings:
        by_operation[timing.mode, *timing.operations].append(timing)
    return Rates(
        copy_gbps,
        [_operation(job, links, of_ranks) for of_ranks in by_operation.values()],
        _pairs(links, [transfer for transfer in transfers if transfer.rank != transfer.target]),
    )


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


class _Links:
    def __init__(self, job: Job, runner: Runner, expected_gbps: dict[str, float]) -> None:
        self._places, self._has_nvlink, self._expected = (
            job.places,
            runner.nvlink_gbps,
            expected_gbps,
        )

    def between(self, source: int, target: int) -> Link:
        here, there = self._places[source], self._places[target]
        if here.node != there.node:
            return "network"
        if here.gpu is None:
            return "host"
        return "hbm" if here == there else "nvlink" if self._has_nvlink else "peer"

    def floor_gbps(self, link: Link, size_bytes: float) -> float | None:
        is_judged = link in self._expected and size_bytes >= MIN_JUDGED_BYTES
        return round(self._expected[link] * SHARE_OF_PROFILE, 1) if is_judged else None


def _operation(job: Job, links: _Links, timings: Sequence[Timing]) -> OperationRate:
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
        local = 0 if mode == "all-reduce" else len(operations) * ranks * batch_bytes
        loads: dict[Link, float] = {"hbm": moved + local}
    else:
        loads = _busiest(flows.items(), links)
    if job.backend.startswith("deepep") and "network" in loads:  # it forwards; see `ep traffic`
        loads = {}
    # torch's operations spend much of their time off the link.
    is_judged = job.backend != "torch"
    return OperationRate(
        "+".join(operations),
        mode,
        tokens,
        round(seconds * 1e6, 1),
        _gbps(batch_bytes if mode == "all-reduce" else moved / ranks, seconds),
        _gbps(moved / ranks * (ranks - 1) / ranks, seconds),
        [
            LinkRate(
                link, round(size), _gbps(size, seconds), links.floor_gbps(link, size * is_judged)
            )
            for link, size in loads.items()
        ],
    )


def _busiest(flows: Iterable[tuple[tuple[int, int], float]], links: _Links) -> dict[Link, float]:
    ports: dict[Link, dict[tuple[str, int], float]] = defaultdict(lambda: defaultdict(float))
    for (source, target), size in flows:
        if source != target:
            for port in (("out", source), ("in", target)):
                ports[links.between(source, target)][port] += size
    return {link: max(loads.values()) for link, loads in ports.items()}


def _pairs(links: _Links, transfers: Sequence[Transfer]) -> list[PairRate]:
    pairs = []
    for transfer in sorted(transfers, key=lambda transfer: (transfer.rank, transfer.target)):
        link = links.between(transfer.rank, transfer.target)
        size = transfer.bytes * (2 if link == "hbm" else 1)
        floor = links.floor_gbps(link, size)
        gbps = _gbps(size, transfer.seconds)
        pairs += [PairRate(link, size, gbps, floor, transfer.rank, transfer.target)]
    for link in {pair.link for pair in pairs if pair.bytes >= MIN_JUDGED_BYTES}:
        alike = [pair for pair in pairs if pair.link == link]
        floor = round(statistics.median(pair.gbps for pair in alike) * SHARE_OF_MEDIAN, 1)
        for pair in alike:
            pair.floor_gbps = max(pair.floor_gbps or 0, floor)
    return pairs


def _shortfall(rate: LinkRate) -> str:
    return f"moves {rate.gbps:g} GB/s over {LINK_NAMES[rate.link]}, under {rate.floor_gbps:g}"


def _gbps(size_bytes: float, seconds: float) -> float:
    return float(f"{size_bytes / seconds / 1e9:.4g}")
