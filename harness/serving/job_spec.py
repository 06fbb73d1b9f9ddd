"""A server's plan as a job to run."""

from dataclasses import replace

from harness.engines.disaggregation import transfer_in
from harness.engines.memory.flag_reader import canonical
from harness.runtime.doctor.rule import Trait
from harness.runtime.job_spec import HostCheck, JobSpec
from harness.runtime.nodes.machines import LeaseRequest
from harness.runtime.options import RunOptions
from harness.serving.disaggregated_plan import AnyPlan, DisaggregatedPlan
from harness.serving.modes import serving_mode
from harness.serving.plan import Plan
from harness.serving.resolved_launch import ResolvedLaunch


def job_spec_for(plan: AnyPlan, resolved: ResolvedLaunch) -> JobSpec:
    options = resolved.options
    return JobSpec(
        processes=plan.processes,
        stall_s=options.starting_stall_s,
        lease=LeaseRequest(
            holder=resolved.launch.id,
            gpu_count=plan.gpu_count // plan.node_count,
            node_count=plan.node_count,
            port_blocks=plan.port_blocks,
            may_share_gpus=serving_mode(options).may_share_gpus,
            free_gib=options.free_gib,
        ),
        host_check=_host_check(plan, options),
        server_layout=plan.rank_layout if isinstance(plan, Plan) else None,
    )


def _host_check(plan: AnyPlan, options: RunOptions) -> HostCheck:
    if isinstance(plan, DisaggregatedPlan):
        # Each role checks its own share, and NCCL crosses nodes only within a role.
        whole = replace(plan.first, gpu_count=plan.gpu_count, node_count=plan.node_count, flags={})
        return replace(_host_check(whole, options), skipped_rules=("no-imex-channel",))
    return HostCheck(
        traits=traits_of(plan, options),
        python=str(plan.engine.python),
        engine_env=dict(plan.engine.env),
        env=plan.env,
        model_path=plan.model_path,
        skipped_rules=("wrong-gpu",) if options.solo else (),  # it has its own rule for cards
    )


def traits_of(plan: Plan, options: RunOptions) -> list[Trait]:
    is_real, has_peers = options.mode == "real", not options.solo
    transfer = transfer_in(canonical(plan.flags))
    has: dict[Trait, bool] = {
        "registered": True,
        "gpu": plan.gpu_count > 0,
        "real": is_real or (options.solo and plan.gpu_count > 0),
        "all-gpus": is_real and plan.gpu_count >= options.runner.gpus * plan.node_count,
        "multi-rank": has_peers and plan.variant.ranks > 1,
        "multi-node": plan.node_count > 1,
        "deepep": "deepep" in "".join(plan.flags.get("--moe-a2a-backend", ())),
        "mscclpp": "--enable-mscclpp" in plan.flags,
        "mooncake": has_peers and transfer == "mooncake",
        "nixl": has_peers and transfer == "nixl",
    }
    return [trait for trait in has if has[trait]]
