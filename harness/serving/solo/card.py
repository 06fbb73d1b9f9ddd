"""Whether this machine's GPU can stand for the runner's."""

from harness.core.errors import InputError
from harness.engines.memory.knowledge import card_of
from harness.runtime.options import RunOptions

# One kind of card differs by less than this from one driver or firmware to the next.
_SAME_SIZE_GIB = 1


def stand_in_card(options: RunOptions) -> str | None:
    """The name of this machine's GPU, unless it is the runner's kind."""
    if not options.gpus:
        return None
    name = options.gpus[0].name
    is_same = name.casefold() == options.runner.gpu_name.casefold() and not excess_gib(options)
    return None if is_same else name


def excess_gib(options: RunOptions) -> float:
    """How much larger this card is than the runner's. Refuses a smaller one."""
    if not options.gpus:
        return 0
    if len(names := {gpu.name for gpu in options.gpus}) > 1:
        raise InputError(
            f"solo mode needs GPUs of one kind, and these are {' and '.join(sorted(names))}; "
            "choose with CUDA_VISIBLE_DEVICES"
        )
    runner, gpu = options.runner, options.gpus[0]
    runner_gib = card_of(runner).memory_mib / 1024
    if abs(excess := gpu.total_gib - runner_gib) < _SAME_SIZE_GIB:
        return 0
    if excess < 0:
        raise InputError(
            f"solo mode cannot stand for {runner.name} here: its {runner.gpu_name} has "
            f"{runner_gib:.0f} GiB, and this {gpu.name} only {gpu.total_gib:.0f}; try --rehearse"
        )
    return excess
