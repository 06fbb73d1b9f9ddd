"""The machines that a comparison needs, and keeping them from its first start to its last."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import ExitCode, HarnessError, InputError, ServerError
from harness.core.progress import ProgressFn
from harness.core.registration import Launch
from harness.core.runner import Runner
from harness.experiments.compare.sides import Side
from harness.runtime.nodes.local_machine import idle_first
from harness.runtime.nodes.slurm import keep_nodes
from harness.runtime.options import RunOptions
from harness.serving.eligibility import check_gpu_count, check_possible, reason_to_skip
from harness.serving.planning import plan_launch


class NothingToCompareError(HarnessError):
    exit_code = ExitCode.NOTHING_SELECTED


class Size(NamedTuple):
    gpu_count: int
    node_count: int = 1


def prepare_launch(
    launch: Launch, sides: Sequence[Side], runners: Mapping[str, Runner], say: ProgressFn
) -> Size:
    """Refuse what cannot start, and fetch the weights, before any GPU is held."""
    if launch.registration.disabled:
        raise NothingToCompareError(f"{launch.id} is disabled: {launch.registration.disabled}")
    sizes = []
    for side in sides:
        with blaming(side):
            resolved = side.resolve(launch)
            if reason := reason_to_skip(resolved.launch, side.options, runners):
                raise NothingToCompareError(f"{launch.id} is skipped: {reason}")
            check_possible(resolved, runners)
            check_gpu_count([resolved], side.options)
            plan = plan_launch(resolved, say)
        sizes.append(Size(plan.gpu_count, plan.node_count))
    return max(sizes)


@contextmanager
def blaming(side: Side) -> Iterator[None]:
    """Nothing has started yet, so a failure here is no regression."""
    try:
        yield
    except (InputError, ServerError) as error:
        raise InputError(f"{side.name}: {error}") from None


def same_machines(
    options: RunOptions, size: Size, folder: Path, say: ProgressFn
) -> AbstractContextManager[None]:
    """Keeps other jobs off the GPUs between two starts, and gives every start the same ones."""
    if options.uses_slurm:
        return keep_nodes(options.runner, size.node_count, folder, options.leases.timeout_s, say)
    if not size.gpu_count:
        return nullcontext()
    return options.leases.reserve(idle_first(options.gpus, options.runner), size.gpu_count, say)
