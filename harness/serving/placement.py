"""Which nodes the servers of a disaggregated launch go to. A pure function."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.disaggregated import ROLE_KINDS, Role
from harness.core.errors import InputError
from harness.core.runner import Runner


@dataclass(frozen=True)
class Place:
    """One server's share of one node."""

    node: int
    first_gpu: int
    gpu_count: int

    @property
    def end(self) -> int:
        return self.first_gpu + self.gpu_count


Placement = dict[str, list[Place]]  # by role


def place_on_cluster(roles: Sequence[Role], runner: Runner) -> Placement:
    """Prefill and decode get separate nodes if there are enough, so the transfer crosses nodes."""
    if runner.is_cpu:
        return {r.name: [Place(ROLE_KINDS.index(r.kind) % runner.nodes, 0, 0)] for r in roles}
    prefill, decode = ([role for role in roles if role.kind == kind] for kind in ROLE_KINDS)
    apart = _pack(prefill, runner, first_node=0)
    apart |= _pack(decode, runner, first_node=count_nodes(apart))
    for placement in (apart, _pack(roles, runner, first_node=0)):
        if count_nodes(placement) <= runner.nodes:
            return placement
    ranks = " + ".join(str(role.variant.ranks) for role in roles)
    has = f"{runner.nodes} nodes of {runner.gpus}" if runner.nodes > 1 else runner.gpus
    raise InputError(f"needs {ranks} GPUs, and {runner.name} has {has}")


def place_side_by_side(gpu_counts: dict[str, int]) -> Placement:
    """On one machine."""
    placement, first = {}, 0
    for name, count in gpu_counts.items():
        placement[name] = [Place(0, first, count)]
        first += count
    return placement


def count_nodes(placement: Placement) -> int:
    return 1 + max(place.node for places in placement.values() for place in places)


def _pack(roles: Sequence[Role], runner: Runner, first_node: int) -> Placement:
    """The largest server first, each on the first nodes that have room. It may take too many."""
    used: list[int] = []  # GPUs, on each node
    placement = {}
    for role in sorted(roles, key=lambda role: -role.variant.ranks):
        count = runner.nodes_for(role.variant.ranks)
        share = role.variant.ranks // count
        used += [0] * count
        nodes = [node for node, gpus in enumerate(used) if gpus + share <= runner.gpus][:count]
        placement[role.name] = [Place(first_node + node, used[node], share) for node in nodes]
        for node in nodes:
            used[node] += share
    return placement
