"""Choose a launch's --mem-fraction-static, and record where the value came from."""

import os
import re
from dataclasses import dataclass, field

import msgspec
from packaging.version import Version

from harness.core.basis import Basis
from harness.core.errors import InputError
from harness.core.lock import LockEntry, lock_file, read_lock
from harness.core.records import Fraction
from harness.core.runner import Runner
from harness.core.secrets import hide
from harness.engines.installation import NEWEST
from harness.engines.memory.deployment import deploy
from harness.engines.memory.flag_reader import canonical, is_neutral
from harness.engines.memory.forecast import Forecast, make_forecast
from harness.runtime.options import RunOptions
from harness.serving.resolved_launch import RUNNER_PROFILE, ResolvedLaunch

LOCK_FILE, SOLO_LOCK, PLANNER = "lock file", "lock file's solo entry", "planner"
LOCK_SOURCES = (LOCK_FILE, SOLO_LOCK)

_MEMORY_VARIABLES = re.compile(
    r"SGL\w+|PYTORCH_\w*ALLOC_CONF|NCCL_(NVLS|CUMEM|MNNVL|BUFFSIZE|M.._NCHANNELS)\w*"
)


@dataclass(frozen=True)
class Choice:
    fraction: Fraction
    forecast: Forecast | None = None  # at that fraction
    why_no_forecast: str = ""
    lock_changes: list[str] = field(default_factory=list)  # why its lock entry is stale
    locked: LockEntry | None = None  # if it holds, even where another source wins


def choose_fraction(resolved: ResolvedLaunch, version: Version | None) -> Choice:
    """With no `version`, the plan is for the newest release and a lock may be of any."""
    options, given = resolved.options, resolved.given_fraction
    if options.rehearse or options.runner.is_cpu:
        return Choice(given)
    try:
        forecast, why_not = forecast_of(resolved, version or NEWEST), ""
    except InputError as error:  # SGLang serves far more than the planner knows
        forecast, why_not = None, str(error)
    locked, changes = lock_entry_of(resolved, version)
    departure = None
    if forecast and not resolved.launch.is_discovered:
        departure = forecast.departure
    fraction = given
    if options.derives_fraction:
        fraction = _by_precedence(given, locked, departure)
    if forecast:
        forecast = forecast.at(fraction.value)
    return Choice(fraction, forecast, why_not, changes, locked)


def lock_entry_of(
    resolved: ResolvedLaunch, version: Version | None
) -> tuple[LockEntry | None, list[str]]:
    """The lock file's entry if it still holds, and otherwise what has changed since."""
    options = resolved.options
    if options.free_gib:  # a lock entry describes an idle machine
        return None, []
    entry = read_lock(lock_file(options.root, options.runner.name)).get(resolved.launch.id)
    if not entry:
        return None, []
    if changes := basis_of(resolved, version).changes_since(respelt(entry.basis)):
        return None, changes
    return entry, []


def _by_precedence(given: Fraction, locked: LockEntry | None, departure: float | None) -> Fraction:
    # The profile's value is for all tests alike, so one that was measured for this test beats it.
    if given.value and given.source != RUNNER_PROFILE:
        return given
    if locked:
        return locked_fraction(locked)
    if not given.value and departure:
        return Fraction(departure, PLANNER)
    return given


def locked_fraction(entry: LockEntry) -> Fraction:
    return Fraction(entry.fraction, SOLO_LOCK if entry.is_solo else LOCK_FILE)


def basis_of(resolved: ResolvedLaunch, version: Version | None) -> Basis:
    model, machine = resolved.launch.model, machine_of(resolved.options)
    architecture = resolved.weights.known_architecture()
    flags = canonical(resolved.flags_with_layout)
    variables = resolved.env
    words = [" ".join([name, *values]) for name, values in flags.items() if not is_neutral(name)]
    words += [
        f"{name}={variables[name]}" for name in filter(_MEMORY_VARIABLES.fullmatch, variables)
    ]
    model_name = model.id
    if model.revision:
        model_name += f"@{model.revision}"
    return Basis(
        model=model_name,
        config=architecture.digest() if architecture and not architecture.inferred else None,
        flags=sorted(map(hide, words)),
        engine=version.base_version if version else None,  # which outlives a nightly build
        gpu=machine.gpu_name,
        gpu_gib=round(machine.gpu_memory_mib / 1024) or None,
    )


def respelt(stored: Basis) -> Basis:
    """With each flag under the name that it has today, since aliases are added over time."""
    flags = []
    for setting in stored.flags:
        name, space, values = setting.partition(" ")
        if name.startswith("--"):
            (name,) = canonical({name: ()})
        flags.append(name + space + values)
    return msgspec.structs.replace(stored, flags=flags)


def forecast_of(resolved: ResolvedLaunch, version: Version) -> Forecast:
    if not (architecture := resolved.weights.known_architecture()):
        raise InputError(f"the config of {resolved.launch.model.id} is neither shipped nor on disk")
    options = resolved.options
    machine = machine_of(options)
    flags, env = resolved.flags_with_layout, os.environ | resolved.env
    draft = resolved.draft.known_architecture() if resolved.draft else None
    deployment = deploy(architecture, flags, env, machine, version, options.free_gib, draft)
    return make_forecast(deployment, machine.margin_gib)


def machine_of(options: RunOptions) -> Runner:
    """The profile, with the card that is really there. Solo mode makes any card like its own."""
    if not options.gpus or options.solo:
        return options.runner
    gpu = options.gpus[0]
    return msgspec.structs.replace(
        options.runner, gpu_name=gpu.name, gpu_memory_mib=round(gpu.total_gib * 1024)
    )
