"""Refuse, before the first start, what would waste it."""

import os
from collections.abc import Iterable, Mapping

from harness.core.errors import InfrastructureError, InputError
from harness.core.lock import lock_file
from harness.core.registration import Launch
from harness.core.runner import Runner
from harness.engines.command import FRACTION_FLAG
from harness.engines.memory.flag_reader import canonical
from harness.runtime.options import RunOptions
from harness.serving.eligibility import check_gpu_count, check_possible, reason_to_skip
from harness.serving.resolved_launch import ResolvedLaunch, resolve


def tunable(
    launches: Iterable[Launch], options: RunOptions, runners: Mapping[str, Runner]
) -> tuple[list[Launch], list[str]]:
    """The launches for this machine, and why the others are not."""
    _check_machine(options)
    chosen: list[ResolvedLaunch] = []
    skipped = []
    for launch in launches:
        if launch.registration.disabled:
            reason: str | None = f"disabled: {launch.registration.disabled}"
        else:
            reason = reason_to_skip(launch, options, runners)
        if reason:
            skipped.append(f"{launch.id} is skipped: {reason.removesuffix('; try --rehearse')}")
        else:
            chosen.append(resolve(launch, options))
            check_possible(chosen[-1], runners)
    if chosen:
        check_gpu_count(chosen, options)
    return [resolved.launch for resolved in chosen], skipped


def _check_machine(options: RunOptions) -> None:
    runner = options.runner
    if runner.is_cpu:
        raise InputError("tune measures GPU memory, and the runner is cpu; `plan` needs no GPU")
    if FRACTION_FLAG in canonical(options.engine_flags):
        raise InputError(f"tune chooses {FRACTION_FLAG} itself")
    others = {g.name for g in options.gpus if g.name.casefold() != runner.gpu_name.casefold()}
    if others and not options.solo:
        raise InputError(f"{runner.name} has {runner.gpu_name}, and this machine {min(others)}")
    folder = lock_file(options.root, runner.name).parent
    existing = folder if folder.exists() else options.root
    if not options.free_gib and not os.access(existing, os.W_OK):
        raise InfrastructureError(f"cannot write a lock file to {folder}")
