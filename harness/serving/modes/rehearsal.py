"""Turn a plan into one that the hardware at hand can run, and list what that changed."""

from dataclasses import replace
from pathlib import Path

from harness.core.progress import ProgressFn
from harness.core.records import Fraction
from harness.engines import command, rehearsal_flags
from harness.runtime.provision.cut_model import cut_model
from harness.serving.model_files import check_fits_model
from harness.serving.modes.flag_changes import describe_flag_changes, describe_variables
from harness.serving.plan import Plan
from harness.serving.resolved_launch import ResolvedLaunch


class RehearsalMode:
    runs_tests_of_other_runners = True
    may_share_gpus = True  # a rehearsal is small enough

    def gpu_count(self, resolved: ResolvedLaunch) -> int:
        options = resolved.options
        if options.runner.is_cpu:
            return 0
        return min(resolved.launch.variant.ranks, len(options.gpus) or 1)

    def prepare(self, plan: Plan, resolved: ResolvedLaunch, say: ProgressFn, dry_run: bool) -> Plan:
        launch, options = resolved.launch, resolved.options
        architecture = resolved.weights.architecture()
        check_fits_model(resolved, architecture)
        on_gpu = plan.gpu_count > 0
        variants = [peer.server_variant for peer in launch.peers]
        model = cut_model(architecture, variants, on_gpu and plan.engine.has_flashmla)

        added, env = rehearsal_flags.small_model_flags(plan.variant), dict(rehearsal_flags.ENV)
        dropped = set(rehearsal_flags.CHECKPOINT_FLAGS)
        if plan.shares_gpus and plan.variant.replicas > 1:  # SGLang keeps replicas on one node
            variant = replace(plan.variant, replicas=1)
            plan = replace(plan, variant=variant, gpu_count=min(plan.gpu_count, variant.ranks))
            dropped.add("--dp-size")
        if on_gpu:
            added |= rehearsal_flags.portable_gpu_flags(model.has_sparse_attention)
            if model.has_sparse_attention:
                env |= rehearsal_flags.SPARSE_ATTENTION_ENV
        else:
            added |= command.cpu_flags(plan.variant)
        if plan.shares_gpus or not on_gpu:
            dropped.update(rehearsal_flags.PEER_MEMORY_FLAGS)
        if plan.shares_gpus:
            added |= rehearsal_flags.shared_gpu_flags()
            env |= rehearsal_flags.SHARED_GPU_ENV

        kept = {name: values for name, values in plan.flags.items() if name not in dropped}
        flags = kept | plan.spelling.apply(added) | plan.spelling.apply(options.engine_flags)
        fraction = plan.fraction
        if command.FRACTION_FLAG not in options.engine_flags:
            fraction = Fraction(float(flags[command.FRACTION_FLAG][0]), "rehearsal")
        return replace(
            plan,
            model_path=str(model.write(Path(launch.model.id).name, say)),
            flags=flags,
            env=plan.env | env,
            fraction=fraction,
            substitutions=[
                _describe_hardware(plan, resolved),
                *model.substitutions,
                *describe_flag_changes(plan.flags, flags),
                describe_variables(env),
            ],
        )


def _describe_hardware(plan: Plan, resolved: ResolvedLaunch) -> str:
    here = "the CPU, with gloo,"
    if plan.gpu_count:
        gpus = resolved.options.gpus
        here = f"{plan.gpu_count} {gpus[0].name if gpus else 'GPU'}"
    text = f"hardware: {plan.variant.ranks} rank(s) on {here} for {resolved.target}"
    if plan.shares_gpus:
        text += "; each rank poses as a node, with NCCL over loopback"
    return text
