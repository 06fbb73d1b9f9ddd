"""The plans of a disaggregated launch's roles, and how they share one lease."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.core.disaggregated import Role
from harness.engines import command, disaggregation
from harness.engines.installation import Engine
from harness.runtime import provision
from harness.runtime.nodes.machines import NodeLease, ProcessSpec
from harness.serving.placement import Placement, count_nodes
from harness.serving.plan import Plan

KEYED_ROUTER = Path(provision.__file__).with_name("helpers") / "keyed_router.py"


@dataclass(frozen=True, kw_only=True)
class DisaggregatedPlan:
    roles: Sequence[Role]
    plans: dict[str, Plan]  # by role
    placement: Placement
    gpus_per_node: int  # in a rehearsal, fewer than the roles would take

    @property
    def first(self) -> Plan:
        return self.plans[self.roles[0].name]

    @property
    def engine(self) -> Engine:
        return self.first.engine

    @property
    def node_count(self) -> int:
        return count_nodes(self.placement)

    @property
    def gpu_count(self) -> int:
        return self.gpus_per_node * self.node_count

    @property
    def port_blocks(self) -> int:
        """One for the router and one for each server, on every node."""
        return 1 + len(self.roles)

    def leases_of(self, role: str, leases: Sequence[NodeLease]) -> list[NodeLease]:
        shares = []
        for place in self.placement[role]:
            lease = leases[place.node]
            gpus = list(lease.gpus)
            if gpus:  # a rehearsal goes round them again
                gpus = [gpus[index % len(gpus)] for index in range(place.first_gpu, place.end)]
            port = lease.other_first_ports[list(self.plans).index(role)]
            shares.append(replace(lease, gpus=gpus, first_port=port, other_first_ports=()))
        return shares

    def router_lease(self, leases: Sequence[NodeLease]) -> NodeLease:
        return replace(leases[0], gpus=[], other_first_ports=())

    def router_process(self, leases: Sequence[NodeLease]) -> ProcessSpec:
        prefills, decodes = [], []
        for role in self.roles:
            head = self.leases_of(role.name, leases)[0]
            if role.kind == "prefill":
                prefills.append((head.url, disaggregation.bootstrap_port(head.ports)))
            else:
                decodes.append(head.url)
        own, plan = leases[0], self.first
        # It imports SGLang, so it needs a server's variables, but it must take no GPU.
        env = command.address_env(own.address, None) | plan.env | {"CUDA_VISIBLE_DEVICES": ""}
        wrapper = None
        if plan.api_key:
            env["MOE_HARNESS_ROUTER_API_KEY"], wrapper = plan.api_key, KEYED_ROUTER
        argv = disaggregation.router_argv(
            plan.engine.python, own.address, own.first_port, prefills, decodes, wrapper
        )
        return ProcessSpec(argv, env, own.node)

    def processes(self, leases: Sequence[NodeLease]) -> list[ProcessSpec]:
        """Of all the roles, with the router's last."""
        processes = []
        for name, plan in self.plans.items():
            processes += plan.processes(self.leases_of(name, leases))
        return [*processes, self.router_process(leases)]


AnyPlan = Plan | DisaggregatedPlan


def labelled_plans(plan: AnyPlan) -> dict[str, Plan]:
    """Each server's plan, by what to put before a line that is about it."""
    if isinstance(plan, Plan):
        return {"": plan}
    return {f"{name}: ": of_role for name, of_role in plan.plans.items()}
