"""Whether a launch is for this machine, and whether it could start at all."""

from collections.abc import Mapping, Sequence

from harness.core.architecture import Architecture
from harness.core.errors import InfrastructureError, InputError
from harness.core.lock import lock_file, read_lock
from harness.core.registration import Launch
from harness.core.runner import CPU, Runner
from harness.engines.command import DRAFT_MODEL_FLAGS, check_user_settings
from harness.runtime.nodes.slurm import check_installed
from harness.runtime.options import RunOptions


def reason_to_skip(
    launch: Launch, options: RunOptions, runners: Mapping[str, Runner]
) -> str | None:
    here = options.runner
    if options.rehearse:
        return "a CPU test needs no rehearsal" if set(launch.runners) == {CPU} else None
    if here.name in launch.runners:
        return None
    # A big machine can stand in for a smaller one with the same GPU, and any machine for `cpu`.
    machines = (runners[name] for name in launch.runners if runners[name].nodes == 1)
    smaller = (runner for runner in machines if runner.gpus <= here.gpus)
    stand_in = next((r for r in smaller if r.is_cpu or r.gpu_name == here.gpu_name), None)
    hint = f"--runner {stand_in.name}" if stand_in else "--rehearse" if options.gpus else None
    reason = f"needs {' or '.join(launch.runners)}, and this is {here.name}"
    return f"{reason}; try {hint}" if hint else reason


def check_possible(launch: Launch, options: RunOptions, runners: Mapping[str, Runner]) -> None:
    """Refuse what can be seen to fail without a GPU or a download."""
    variant = launch.variant
    if runners[options.target(launch)].nodes_for(variant.ranks) > 1 and variant.replicas > 1:
        raise InputError("SGLang cannot spread replicas over nodes")
    check_user_settings(options.user_flags(launch), options.user_env(launch))
    options.fraction(launch)
    if options.mode == "real":
        read_lock(lock_file(options.root, options.runner.name))
    if architecture := options.weights(launch).known_architecture():
        check_fits_model(launch, options, architecture)


def check_fits_model(launch: Launch, options: RunOptions, architecture: Architecture) -> None:
    has_draft_model = bool(options.user_flags(launch).keys() & DRAFT_MODEL_FLAGS)
    if objection := architecture.objection_to(launch.variant, has_draft_model):
        raise InputError(f"{launch.model.id}: {objection}")


def check_gpu_count(launches: Sequence[Launch], options: RunOptions) -> None:
    if options.uses_slurm:
        check_installed(options.runner)
    elif (needed := max(map(options.gpu_count, launches))) > len(options.gpus):
        lost = ", ".join(options.lost_gpus)
        why = f"NVML cannot open {lost}" if lost else "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        raise InfrastructureError(
            f"the run needs {needed} of {options.runner.name}'s GPUs, and this machine shows "
            f"{len(options.gpus)}; {why}"
        )
