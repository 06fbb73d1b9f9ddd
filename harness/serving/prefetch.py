from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.model import TINY_MOE, Model
from harness.core.progress import ProgressFn
from harness.core.registration import Launch
from harness.core.runner import CPU, load_runners
from harness.runtime.options import RunOptions
from harness.serving.planning import make_plan


def prefetch_all(
    launches: Sequence[Launch], options: RunOptions, say: ProgressFn
) -> Iterator[tuple[Model, Path | HarnessError]]:
    """Each model once, with its folder or why it has none. One failure stops no other."""
    distinct = {
        (launch.model.id, launch.model.revision, options.weights(launch).is_dummy): launch
        for launch in launches
    }
    for launch in distinct.values():
        try:
            yield launch.model, _prefetch(launch, options, say)
        except HarnessError as error:
            yield launch.model, error


def _prefetch(launch: Launch, options: RunOptions, say: ProgressFn) -> Path:
    if launch.model.id != TINY_MOE:
        return options.weights(launch).fetch(say, refresh=True)
    # The engine that will serve it makes it, so this installs the CPU engine too.
    if options.target(launch) == CPU:
        options = replace(options, runner=load_runners(options.root)[CPU])
    return Path(make_plan(launch, options, say).model_path)
