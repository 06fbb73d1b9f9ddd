"""Whether a launch is for this machine, and whether it could start at all."""

import os
from collections.abc import Mapping, Sequence

from harness.core.disaggregated import Disaggregated, roles_of
from harness.core.errors import InfrastructureError, InputError
from harness.core.lock import lock_file, read_lock
from harness.core.registration import Launch
from harness.core.runner import CPU, Runner
from harness.core.variant import draft_of
from harness.engines.command import check_stages_can_draft, check_user_settings
from harness.engines.disaggregation import BOOTSTRAP_PORT_FLAG, MODE_FLAG, TRANSFER_FLAG
from harness.engines.installation import NEWEST
from harness.engines.memory.flag_reader import canonical
from harness.runtime.host.ports import port_blocks
from harness.runtime.nodes.slurm import check_installed
from harness.runtime.options import RunOptions
from harness.serving.model_files import check_fits_model
from harness.serving.modes import serving_mode
from harness.serving.modes.solo import why_not_solo
from harness.serving.placement import place_on_cluster
from harness.serving.resolved_launch import ResolvedLaunch, resolve


def reason_to_skip(
    launch: Launch, options: RunOptions, runners: Mapping[str, Runner]
) -> str | None:
    here = options.runner
    if serving_mode(options).runs_tests_of_other_runners:
        if set(launch.runners) == {CPU}:
            return "a CPU test needs no rehearsal"
        if any(draft_of(server.variant.mtp) for server in launch.servers):
            return "a separate draft model cannot be cut down; try --solo"
        return None
    if options.solo:
        return _reason_to_skip_solo(launch, options)
    if here.name in launch.runners:
        return None
    # A big machine can stand in for a smaller one with the same GPU, and any machine for `cpu`.
    machines = (runners[name] for name in launch.runners if runners[name].nodes == 1)
    smaller = (runner for runner in machines if runner.gpus <= here.gpus)
    stand_in = next((r for r in smaller if r.is_cpu or r.gpu_name == here.gpu_name), None)
    reason = f"needs {' or '.join(launch.runners)}, and this is {here.name}"
    if stand_in:
        return f"{reason}; try --runner {stand_in.name}"
    alike = [name for name in launch.runners if runners[name].gpu_name == here.gpu_name]
    if alike and options.gpus and launch.registration.has_model:
        return f"{reason}; try --solo --runner {alike[0]}"
    if options.gpus:
        return f"{reason}; try --rehearse"
    return reason


def _reason_to_skip_solo(launch: Launch, options: RunOptions) -> str | None:
    if not launch.registration.has_model:
        return "solo mode runs servers, and this file tests kernels"
    if (runner := options.runner.name) not in launch.runners:
        needs = " or ".join(launch.runners)
        return f"needs {needs}, and this solo run stands for {runner}; --runner chooses another"
    return why_not_solo(resolve(launch, options))


def check_possible(resolved: ResolvedLaunch, runners: Mapping[str, Runner]) -> None:
    """Refuse what can be seen to fail without a GPU or a download."""
    variant = resolved.launch.variant
    if isinstance(variant, Disaggregated):
        _check_roles_fit(variant, resolved, runners[resolved.target])
    for server in resolved.servers:
        _check_server(server, runners)


def _check_roles_fit(variant: Disaggregated, resolved: ResolvedLaunch, runner: Runner) -> None:
    roles = roles_of(variant)
    place_on_cluster(roles, runner)
    port_blocks(at_least=1 + len(roles))
    for server in resolved.launch.servers:
        given = canonical(server.flags(resolved.target) | resolved.options.engine_flags)
        for flag in given.keys() & {MODE_FLAG, TRANSFER_FLAG, BOOTSTRAP_PORT_FLAG}:
            raise InputError(f"{flag} cannot be given as a flag: Disaggregated sets it")


def _check_server(resolved: ResolvedLaunch, runners: Mapping[str, Runner]) -> None:
    variant, options = resolved.launch.server_variant, resolved.options
    if runners[resolved.target].nodes_for(variant.ranks) > 1 and variant.replicas > 1:
        raise InputError("SGLang cannot spread replicas over nodes")
    env, version = os.environ | resolved.env, options.engine_version or NEWEST
    check_stages_can_draft(variant, resolved.role, env, version)
    check_user_settings(resolved.flags, resolved.env)
    resolved.given_fraction  # noqa: B018 (raises for a malformed value)
    if options.mode in ("real", "solo"):
        read_lock(lock_file(options.root, options.runner.name))
    if architecture := resolved.weights.known_architecture():
        check_fits_model(resolved, architecture)


def check_gpu_count(launches: Sequence[ResolvedLaunch], options: RunOptions) -> None:
    if options.uses_slurm:
        check_installed(options.runner)
    elif (needed := max(map(serving_mode(options).gpu_count, launches))) > len(options.gpus):
        why = "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        if options.lost_gpus:
            why = f"NVML cannot open {', '.join(options.lost_gpus)}"
        raise InfrastructureError(
            f"the run needs {needed} of {options.runner.name}'s GPUs, and this machine shows "
            f"{len(options.gpus)}; {why}"
        )
