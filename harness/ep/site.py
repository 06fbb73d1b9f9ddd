"""The GPUs that a job may use, and the profile that they are judged by."""

from dataclasses import dataclass, replace

from harness.core.errors import InfrastructureError
from harness.core.progress import ProgressFn
from harness.core.runner import load_runners
from harness.runtime.options import RunOptions


@dataclass(frozen=True)
class Site:
    nodes: int
    gpus: int  # on each

    @property
    def total_gpus(self) -> int:
        return self.nodes * self.gpus


def survey(options: RunOptions, say: ProgressFn) -> tuple[Site, RunOptions]:
    """A named runner has its profile's GPUs. A detected one has all that are visible."""
    runner, visible = options.runner, len(options.gpus)
    if options.uses_slurm:
        return Site(runner.nodes, runner.gpus), options
    if runner.is_cpu:
        return Site(1, runner.gpus), options
    needed = 1 if options.rehearse else runner.gpus
    if visible < needed:  # or the ranks would share GPUs, and pass
        raise InfrastructureError(
            f"{runner.name} has {runner.gpus} GPU(s), and this machine shows {visible}; "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    if options.is_runner_named or visible <= runner.gpus:
        return Site(1, min(visible, runner.gpus)), options
    # Part of a box is detected as a smaller runner, whose profile knows no links.
    alike = (r for r in load_runners(options.root).values() if r.gpu_name == runner.gpu_name)
    if boxes := [box for box in alike if box.nodes == 1 and box.gpus > visible]:
        runner = min(boxes, key=lambda box: box.gpus)
        say(f"only {visible} of the {runner.gpus} GPUs of {runner.name} are visible")
    return Site(1, visible), replace(options, runner=runner)
