"""Whether this machine's GPU can stand for the runner's."""

from harness.core.errors import InputError
from harness.engines.memory.knowledge import card_of
from harness.runtime.options import RunOptions

# Cards of one size differ by this much from one driver or maker to the next.
_SAME_SIZE_GIB = 0.25


def stand_in_card(options: RunOptions) -> str | None:
    """The name of this machine's GPU, unless it is the runner's kind."""
    if not options.gpus or options.gpus[0].name.casefold() == options.runner.gpu_name.casefold():
        return None
    return options.gpus[0].name


def excess_gib(options: RunOptions) -> float:
    """How much larger this card is than the runner's. Refuses a smaller one."""
    if len(names := {gpu.name for gpu in options.gpus}) > 1:
        raise InputError(
            f"solo mode needs GPUs of one kind, and these are {' and '.join(sorted(names))}; "
            "choose with CUDA_VISIBLE_DEVICES"
        )
    if not stand_in_card(options):
        return 0
    runner, gpu = options.runner, options.gpus[0]
    runner_gib = card_of(runner).memory_mib / 1024
    if gpu.total_gib < runner_gib - _SAME_SIZE_GIB:
        raise InputError(
            f"solo mode cannot stand for {runner.name} here: its {runner.gpu_name} has "
            f"{runner_gib:.0f} GiB, and this {gpu.name} only {gpu.total_gib:.0f}; try --rehearse"
        )
    return max(gpu.total_gib - runner_gib, 0)
