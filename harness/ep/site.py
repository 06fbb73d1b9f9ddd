"""The GPUs that a job may use, and the profile that they are judged by."""

from dataclasses import dataclass, replace

from harness.core.errors import InfrastructureError
from harness.core.progress import Say
from harness.core.runner import load_runners
from harness.runtime.options import Settings


@dataclass(frozen=True)
class Site:
    nodes: int
    gpus: int  # on each

    @property
    def total_gpus(self) -> int:
        return self.nodes * self.gpus


def survey(settings: Settings, say: Say) -> tuple[Site, Settings]:
    """A named runner has its profile's GPUs. A detected one has all that are visible."""
    runner, visible = settings.runner, len(settings.gpus)
    if settings.uses_slurm or runner.is_cpu:
        return Site(runner.nodes if settings.uses_slurm else 1, runner.gpus), settings
    if visible < (1 if settings.rehearse else runner.gpus):  # or ranks would share, and pass
        raise InfrastructureError(
            f"{runner.name} has {runner.gpus} GPU(s), and this machine shows {visible}; "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    if settings.is_runner_named or visible <= runner.gpus:
        return Site(1, min(visible, runner.gpus)), settings
    # Part of a box is detected as a smaller runner, whose profile knows no links.
    alike = (r for r in load_runners(settings.root).values() if r.gpu_name == runner.gpu_name)
    if boxes := [box for box in alike if box.nodes == 1 and box.gpus > visible]:
        runner = min(boxes, key=lambda box: box.gpus)
        say(f"only {visible} of the {runner.gpus} GPUs of {runner.name} are visible")
    return Site(1, visible), replace(settings, runner=runner)
