"""A server's plan as a job to run."""

from harness.diagnose.ranks import RankLayout
from harness.runtime.doctor.rule import Trait
from harness.runtime.job_spec import HostCheck, JobSpec
from harness.runtime.nodes.machines import LeaseRequest
from harness.runtime.options import RunOptions
from harness.serving.modes import serving_mode
from harness.serving.plan import Plan
from harness.serving.resolved_launch import ResolvedLaunch


def job_spec_for(plan: Plan, resolved: ResolvedLaunch) -> JobSpec:
    options = resolved.options
    return JobSpec(
        processes=plan.processes,
        stall_s=options.stall_s or options.runner.startup_stall_timeout_s,
        lease=LeaseRequest(
            holder=resolved.launch.id,
            gpu_count=plan.gpu_count // plan.node_count,
            node_count=plan.node_count,
            may_share_gpus=serving_mode(options).may_share_gpus,
            free_gib=options.free_gib,
        ),
        host_check=HostCheck(
            traits=traits_of(plan, options),
            python=str(plan.engine.python),
            engine_env=dict(plan.engine.env),
            env=plan.env,
            model_path=plan.model_path,
            skipped_rules=("wrong-gpu",) if options.solo else (),  # it has its own rule for cards
        ),
        server_layout=RankLayout(plan.variant.tp, plan.variant.replicas),
    )


def traits_of(plan: Plan, options: RunOptions) -> list[Trait]:
    is_real, has_peers = options.mode == "real", not options.solo
    has: dict[Trait, bool] = {
        "registered": True,
        "gpu": plan.gpu_count > 0,
        "real": is_real or (options.solo and plan.gpu_count > 0),
        "all-gpus": is_real and plan.gpu_count >= options.runner.gpus * plan.node_count,
        "multi-rank": has_peers and plan.variant.ranks > 1,
        "multi-node": plan.node_count > 1,
        "deepep": "deepep" in "".join(plan.flags.get("--moe-a2a-backend", ())),
        "mscclpp": "--enable-mscclpp" in plan.flags,
    }
    return [trait for trait in has if has[trait]]
