"""Refuse, before the first start, what would waste it."""

import os
from collections.abc import Iterable, Mapping

from harness.core.errors import InfrastructureError, InputError
from harness.core.lock import lock_file
from harness.core.registration import Launch
from harness.core.runner import Runner
from harness.engines.command import FRACTION_FLAG
from harness.engines.memory.flag_reader import canonical
from harness.runtime.options import Settings
from harness.serving.eligibility import check_gpu_count, check_possible, reason_to_skip


def tunable(
    launches: Iterable[Launch], settings: Settings, runners: Mapping[str, Runner]
) -> tuple[list[Launch], list[str]]:
    """The launches for this machine, and why the others are not."""
    _check_machine(settings)
    chosen, skipped = [], []
    for launch in launches:
        disabled = launch.registration.disabled and f"disabled: {launch.registration.disabled}"
        if reason := disabled or reason_to_skip(launch, settings, runners):
            skipped += [f"{launch.id} is skipped: {reason.removesuffix('; try --rehearse')}"]
        else:
            check_possible(launch, settings, runners)
            chosen += [launch]
    if chosen:
        check_gpu_count(chosen, settings)
    return chosen, skipped


def _check_machine(settings: Settings) -> None:
    runner = settings.runner
    if runner.is_cpu:
        raise InputError("tune measures GPU memory, and the runner is cpu; `plan` needs no GPU")
    if FRACTION_FLAG in canonical(settings.engine_flags):
        raise InputError(f"tune chooses {FRACTION_FLAG} itself")
    if others := {g.name for g in settings.gpus if g.name.casefold() != runner.gpu_name.casefold()}:
        raise InputError(f"{runner.name} has {runner.gpu_name}, and this machine {min(others)}")
    folder = lock_file(settings.root, runner.name).parent
    is_writable = os.access(folder if folder.exists() else settings.root, os.W_OK)
    if not settings.free_gib and not is_writable:
        raise InfrastructureError(f"cannot write a lock file to {folder}")
