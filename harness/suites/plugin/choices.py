"""From the parsed arguments, of pytest or of a command, to a run's options."""

import os
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from harness.core import secrets
from harness.core.errors import InputError
from harness.core.flags import parse_flags
from harness.core.paths import default_lease_folder, project_root
from harness.core.runner import Runner, load_runners, runner_named
from harness.diagnose.diagnosis import project_signatures
from harness.engines.command import FRACTION_FLAG, check_user_settings
from harness.engines.installation import chosen_python, parse_version
from harness.runtime.doctor.rule import load_rules
from harness.runtime.host.detect import detect_runner, gpus_of, widest_runner_like
from harness.runtime.host.gpus import Gpu, GpuList, list_gpus
from harness.runtime.host.leases import LEASE_TIMEOUT_S, Leases
from harness.runtime.options import RunOptions
from harness.runtime.provision.weights import model_folder
from harness.serving.solo.card import excess_gib
from harness.suites.plugin.arguments import DEFAULT_OUT, OPTIONS, destination


def out_folder(option: Namespace, root: Path) -> Path:
    return _path(option.moe_out) or root / DEFAULT_OUT


def options_here(given: Namespace) -> RunOptions:
    """For a command that does not run pytest, and takes only some of the options."""
    return options_in(project_root(), given)


def options_in(root: Path, given: Namespace) -> RunOptions:
    option = Namespace(**dict.fromkeys(map(destination, OPTIONS)) | vars(given))
    return settings_from(option, root, out_folder(option, root), load_runners(root))


def settings_from(
    option: Namespace, root: Path, out: Path, runners: Mapping[str, Runner]
) -> RunOptions:
    named = option.moe_runner or os.environ.get("MOE_HARNESS_RUNNER")
    chosen = runner_named(named, runners) if named else None
    stays_here = option.moe_rehearse or option.moe_solo
    is_elsewhere = chosen and (chosen.is_cpu or (chosen.nodes > 1 and not stays_here))
    found = GpuList() if is_elsewhere else list_gpus()
    gpus = found.gpus
    runner = chosen or detect_runner([gpu.name for gpu in gpus], runners, len(found.lost))
    if not stays_here:
        gpus = gpus_of(runner, gpus) or gpus  # with none, the host check says what is wrong
    flags = parse_flags(option.moe_engine_arg or [])
    if option.moe_mem_fraction_static is not None:
        flags[FRACTION_FLAG] = (option.moe_mem_fraction_static,)
    secrets.learn(flags)
    check_user_settings(flags, {})
    if option.moe_rehearse and not gpus and not named:
        if not option.moe_dry_run:
            raise InputError("--rehearse found no GPU; --runner cpu rehearses on the CPU")
        runner = runners["1-gpu-h100"]
    if option.moe_solo:
        _check_solo(option, has_gpu_or_runner=bool(gpus or named))
        runner = chosen or widest_runner_like(runner if gpus else runners["1-gpu-h200"], runners)
        runner = _as_it_applies_here(runner, root, gpus)
    if option.moe_free_gib and runner.is_cpu:
        raise InputError("--free-gib holds GPU memory, and this run is on the CPU")
    options = RunOptions(
        root=root,
        out=out,
        runner=runner,
        gpus=gpus,
        lost_gpus=found.lost,
        leases=Leases(
            _path(option.moe_lease_dir) or default_lease_folder(),
            option.moe_lease_timeout or LEASE_TIMEOUT_S,
        ),
        is_runner_named=bool(named),
        rehearse=option.moe_rehearse,
        solo=bool(option.moe_solo),
        engine_python=chosen_python(option.moe_engine_python),
        engine_version=option.moe_engine_version and parse_version(option.moe_engine_version),
        engine_flags=flags,
        start_timeout_s=option.moe_start_timeout,
        stall_s=option.moe_stall,
        free_gib=option.moe_free_gib,
        signatures=project_signatures(root, option.moe_signatures),
        host_rules=load_rules(root),
        ignores_host=option.moe_ignore_host,
    )
    if options.solo:
        excess_gib(options)  # refuses a card that is too small
    return options


def _check_solo(option: Namespace, has_gpu_or_runner: bool) -> None:
    if option.moe_rehearse:
        raise InputError("--solo runs the model at full size, so --rehearse cannot apply")
    if option.moe_free_gib:
        raise InputError("--solo fills the GPU to the runner's size, so --free-gib cannot apply")
    if not has_gpu_or_runner and not option.moe_dry_run:
        raise InputError("--solo found no GPU; --dry-run prints the command, and `plan` needs none")


def _as_it_applies_here(runner: Runner, root: Path, gpus: Sequence[Gpu]) -> Runner:
    """The runner's model folders need not be here, and its profile need not give a card's size."""
    present = {id: name for id, name in runner.models.items() if model_folder(root, name).is_dir()}
    memory_mib = runner.gpu_memory_mib
    if not memory_mib and gpus and gpus[0].name.casefold() == runner.gpu_name.casefold():
        memory_mib = round(gpus[0].total_gib * 1024)
    return msgspec.structs.replace(runner, models=present, gpu_memory_mib=memory_mib)


def _path(text: str | None) -> Path | None:
    if not text:
        return None
    return Path(text).expanduser().absolute()
