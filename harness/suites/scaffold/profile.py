"""The profile of the machine that a project is set up for."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import pynvml
import tomlkit
from msgspec.structs import replace

from harness.core.files import in_any_case
from harness.core.lock import lock_file
from harness.core.runner import Runner
from harness.runtime.doctor.probes.request import attempt
from harness.runtime.host.detect import count_cards, detect_runner, gpus_of, made_up_runner
from harness.runtime.host.gpus import Gpu, GpuList
from harness.suites.scaffold.files import ProjectFile, template

# What holds for a kind of card, however many of them a machine has.
_CARD_KEYS = ("gpu_memory_mib", "compute_capability", "nvlink_gbps", "start_timeout_s")


def runner_for(found: GpuList, root: Path, runners: Mapping[str, Runner], is_new: bool) -> Runner:
    """The profile that detection chooses, once `profile_file` has been written."""
    names = [gpu.name for gpu in found.gpus]
    detected = detect_runner(names, runners, len(found.lost))
    if detected.is_cpu:
        return detected
    count = count_cards(names, len(found.lost))[detected.gpu_name.casefold()]
    # A wider profile would take over from one that tests, settings or tuned fractions rely on.
    own_files = (_path_of(root, detected), lock_file(root, detected.name))
    is_relied_on = not is_new or any(path.exists() for path in own_files)
    if detected == runners.get(detected.name) and (detected.gpus == count or is_relied_on):
        return detected
    return _new_runner(gpus_of(detected, found.gpus)[0], count, runners)


def profile_file(root: Path, runner: Runner, runners: Mapping[str, Runner]) -> ProjectFile:
    settings: dict[str, object] = {"format": runner.format}
    if runner.name in runners:  # copied values would hide those of a later release
        heading = f"# What is set here overrides the shipped profile {runner.name}, key by key."
    else:
        heading = "# A type of machine. Tests name it in `runners`, by the name of this file."
        keys = ("gpus", "gpu_name", *_CARD_KEYS)
        settings |= {key: getattr(runner, key) for key in keys if getattr(runner, key)}
    text = f"{heading}\n{tomlkit.dumps(settings)}\n{template('profile.toml.in')}"
    return ProjectFile(str(_path_of(root, runner).relative_to(root)), text.encode())


def _path_of(root: Path, runner: Runner) -> Path:
    return in_any_case(root / "runners" / f"{runner.name}.toml")


def _new_runner(gpu: Gpu, count: int, runners: Mapping[str, Runner]) -> Runner:
    runner = made_up_runner(gpu.name, count)
    # The name may be taken by other hardware, as 8-gpu-gb300 is by two nodes of four.
    names = itertools.chain([runner.name], (f"{runner.name}-{n}" for n in itertools.count(2)))
    runner = replace(runner, name=next(name for name in names if name not in runners))
    alike = [each for each in runners.values() if each.gpu_name == gpu.name]
    if alike:
        widest = max(alike, key=lambda each: each.gpus)
        runner = replace(runner, **{key: getattr(widest, key) for key in _CARD_KEYS})
    return replace(
        runner,
        gpu_memory_mib=runner.gpu_memory_mib or round(gpu.total_gib * 1024),
        compute_capability=runner.compute_capability or _capability_of(gpu),
    )


def _capability_of(gpu: Gpu) -> float | None:
    def read() -> float:
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(gpu.handle())
        return float(f"{major}.{minor}")

    _, capability = attempt("compute_capability", read)
    return capability if isinstance(capability, float) else None
