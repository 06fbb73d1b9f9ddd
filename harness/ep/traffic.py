"""The bytes that a dispatch puts on each kind of link, from routing and topology alone.

As in DeepEP, a token crosses the network once for each other node that it needs. It lands on the
GPU with its sender's local index, and NVLink takes it from there to each of its ranks.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import msgspec

from harness.core.errors import InputError
from harness.core.runner import Runner
from harness.ep.job import EpShape

MAX_NODES_PER_TOKEN = 4  # in DeepSeek-V3, and in DeepEP's tests

Fabric = Literal["rdma", "nvlink"]
FABRICS: tuple[Fabric, ...] = ("rdma", "nvlink")


@dataclass(frozen=True)
class Topology:
    nodes: int
    gpus_per_node: int

    @classmethod
    def of(cls, ranks: int, gpus_per_node: int) -> "Topology":
        if ranks > gpus_per_node and ranks % gpus_per_node:
            raise InputError(f"{ranks} ranks do not fill whole nodes of {gpus_per_node} GPUs")
        return cls(max(1, ranks // gpus_per_node), min(ranks, gpus_per_node))


class Traffic(msgspec.Struct, kw_only=True):
    """For one GPU, in one direction. A logical figure also counts the copies that stay put."""

    runner: str
    nodes: int
    gpus_per_node: int
    nodes_per_token: float
    ranks_per_token: float
    is_reported: bool  # else the rates are those at which the bottleneck is full
    bottleneck: Fabric
    seconds: float
    rdma_bytes: int
    rdma_wire_bytes: int
    rdma_gbps: float
    rdma_wire_gbps: float
    rdma_load: float  # of what the link carries
    nvlink_bytes: int
    nvlink_wire_bytes: int
    nvlink_gbps: float
    nvlink_wire_gbps: float
    nvlink_load: float


def fan_out(shape: EpShape, topology: Topology, max_nodes: int) -> tuple[float, float]:
    """How many nodes and ranks a token reaches on average, with scores that favour no expert.

    A router keeps the nodes with the best single scores, and takes the top k there. That is the
    same as drawing experts one by one, and passing over any that would need one node too many.
    """
    per_rank = shape.experts // (topology.nodes * topology.gpus_per_node)
    per_node = per_rank * topology.gpus_per_node
    if shape.topk > per_node * max_nodes:
        raise InputError(f"{max_nodes} node(s) of {per_node} experts cannot give {shape.topk}")
    odds = {(0, 0): 1.0}  # by the nodes and the ranks reached so far
    for drawn in range(shape.topk):
        after: dict[tuple[int, int], float] = defaultdict(float)
        for (nodes, ranks), chance in odds.items():
            candidates = {
                (nodes, ranks): ranks * per_rank - drawn,
                (nodes, ranks + 1): nodes * per_node - ranks * per_rank,
                (nodes + 1, ranks + 1): (topology.nodes - nodes) * per_node * (nodes < max_nodes),
            }
            for reached, count in candidates.items():
                if count:
                    after[reached] += chance * count / sum(candidates.values())
        odds = after
    return sum(n * p for (n, _), p in odds.items()), sum(r * p for (_, r), p in odds.items())


def crossings(topology: Topology, nodes: float, ranks: float) -> dict[Fabric, float]:
    """How often a token that reaches so many nodes and ranks crosses each kind of link."""
    return {
        "rdma": nodes * (1 - 1 / topology.nodes),
        "nvlink": ranks * (1 - 1 / topology.gpus_per_node),
    }


def model_traffic(
    runner: Runner,
    topology: Topology,
    shape: EpShape,
    is_fp8: bool,
    max_nodes: int = MAX_NODES_PER_TOKEN,
    reported_gbps: tuple[Fabric, float] | None = None,
) -> Traffic:
    shape.check_ranks(topology.nodes * topology.gpus_per_node)
    nodes, ranks = fan_out(shape, topology, max_nodes)
    batch_bytes = shape.tokens * shape.row_bytes(is_fp8)
    logical = {"rdma": batch_bytes * nodes * (topology.nodes > 1), "nvlink": batch_bytes * ranks}
    wire = {link: batch_bytes * n for link, n in crossings(topology, nodes, ranks).items()}
    busy_s = dict.fromkeys(wire, 0.0)
    for link in wire:
        if wire[link]:  # the profile need not give the speed of a link that is unused
            busy_s[link] = wire[link] / _capacity(runner, link) / 1e9
    bottleneck = max(busy_s, key=busy_s.__getitem__)
    if not (seconds := busy_s[bottleneck]):
        raise InputError("one rank sends nothing; give --ep 2 or more")
    if reported_gbps:
        link, gbps = reported_gbps
        if not logical[link]:
            raise InputError("these ranks fit one node and use no RDMA; try --reported-nvlink")
        seconds = logical[link] / gbps / 1e9

    def rate(size_bytes: float) -> float:
        return round(size_bytes / seconds / 1e9, 2)

    return Traffic(
        runner=runner.name,
        nodes=topology.nodes,
        gpus_per_node=topology.gpus_per_node,
        nodes_per_token=round(nodes, 3),
        ranks_per_token=round(ranks, 3),
        is_reported=bool(reported_gbps),
        bottleneck=bottleneck,
        seconds=seconds,
        rdma_bytes=round(logical["rdma"]),
        rdma_wire_bytes=round(wire["rdma"]),
        rdma_gbps=rate(logical["rdma"]),
        rdma_wire_gbps=rate(wire["rdma"]),
        rdma_load=round(busy_s["rdma"] / seconds, 3),
        nvlink_bytes=round(logical["nvlink"]),
        nvlink_wire_bytes=round(wire["nvlink"]),
        nvlink_gbps=rate(logical["nvlink"]),
        nvlink_wire_gbps=rate(wire["nvlink"]),
        nvlink_load=round(busy_s["nvlink"] / seconds, 3),
    )


def _capacity(runner: Runner, link: Fabric) -> float:
    gbps = runner.rdma_gbps if link == "rdma" else runner.nvlink_gbps
    if not gbps:
        raise InputError(f"runners/{runner.name}.toml gives no {link}_gbps, which this needs")
    return gbps
