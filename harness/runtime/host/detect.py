import re
from collections.abc import Mapping, Sequence

from harness.core.runner import CPU, Runner


def detect_runner(
    gpu_names: Sequence[str], runners: Mapping[str, Runner], lost_count: int = 0
) -> Runner:
    """The largest one-node profile that these GPUs can fill, or one made up to describe them."""
    if not gpu_names:
        return runners[CPU]
    # A lost GPU counts, or the machine would pass for a smaller one and skip its tests.
    names = [name.casefold() for name in (*gpu_names, *[gpu_names[0]] * lost_count)]
    machines = (runner for runner in runners.values() if runner.nodes == 1)
    fitting = [r for r in machines if 0 < r.gpus <= names.count(r.gpu_name.casefold())]
    if fitting:
        # Reversed, so that the project's profile wins a tie with a shipped one.
        return max(reversed(fitting), key=lambda runner: runner.gpus)
    model = "-".join(re.findall(r"[a-z0-9]+", names[0].removeprefix("nvidia")))
    return Runner(name=f"{len(names)}-gpu-{model}", gpus=len(names), gpu_name=gpu_names[0])


def widest_runner_like(machine: Runner, runners: Mapping[str, Runner]) -> Runner:
    """The largest one-node profile with this machine's kind of GPU, for solo mode to stand for."""
    alike = (r for r in runners.values() if r.gpu_name.casefold() == machine.gpu_name.casefold())
    return max([machine, *(r for r in alike if r.nodes == 1)], key=lambda runner: runner.gpus)
