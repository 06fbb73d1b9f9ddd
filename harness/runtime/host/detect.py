import re
from collections import Counter
from collections.abc import Mapping, Sequence

from harness.core.runner import CPU, Runner
from harness.runtime.host.gpus import Gpu


def detect_runner(
    gpu_names: Sequence[str], runners: Mapping[str, Runner], lost_count: int = 0
) -> Runner:
    """The largest one-node profile that these GPUs can fill, or one made up to describe them."""
    if not gpu_names:
        return runners[CPU]
    counts = count_cards(gpu_names, lost_count)
    machines = (runner for runner in runners.values() if runner.nodes == 1)
    fitting = [r for r in machines if 0 < r.gpus <= counts[r.gpu_name.casefold()]]
    if fitting:
        # Reversed, so that the project's profile wins a tie with a shipped one.
        return max(reversed(fitting), key=lambda runner: runner.gpus)
    commonest = max(gpu_names, key=lambda name: counts[name.casefold()])
    return made_up_runner(commonest, counts[commonest.casefold()])


def is_card_of(runner: Runner, gpu_name: str) -> bool:
    """Of several kinds of card, a profile describes one."""
    return gpu_name.casefold() == runner.gpu_name.casefold()


def gpus_of(runner: Runner, gpus: Sequence[Gpu]) -> list[Gpu]:
    return [gpu for gpu in gpus if is_card_of(runner, gpu.name)]


def count_cards(gpu_names: Sequence[str], lost_count: int) -> Counter[str]:
    """By name in lower case."""
    # A lost GPU counts, or the machine would pass for a smaller one and skip its tests.
    return Counter(name.casefold() for name in (*gpu_names, *[gpu_names[0]] * lost_count))


def made_up_runner(gpu_name: str, count: int) -> Runner:
    model = "-".join(re.findall(r"[a-z0-9]+", gpu_name.casefold().removeprefix("nvidia")))
    return Runner(name=f"{count}-gpu-{model}", gpus=count, gpu_name=gpu_name)


def widest_runner_like(machine: Runner, runners: Mapping[str, Runner]) -> Runner:
    """The largest one-node profile with this machine's kind of GPU, for solo mode to stand for."""
    alike = (r for r in runners.values() if is_card_of(r, machine.gpu_name))
    return max([machine, *(r for r in alike if r.nodes == 1)], key=lambda runner: runner.gpus)
