from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.model import TINY_MOE, Model
from harness.core.progress import Say
from harness.core.registration import Launch
from harness.core.runner import CPU, load_runners
from harness.runtime.options import Settings
from harness.serving.planning import make_plan


def prefetch_all(
    launches: Sequence[Launch], settings: Settings, say: Say
) -> Iterator[tuple[Model, Path | HarnessError]]:
    """Each model once, with its folder or why it has none. One failure stops no other."""
    distinct = {
        (launch.model.id, launch.model.revision, settings.weights(launch).is_dummy): launch
        for launch in launches
    }
    for launch in distinct.values():
        try:
            yield launch.model, _prefetch(launch, settings, say)
        except HarnessError as error:
            yield launch.model, error


def _prefetch(launch: Launch, settings: Settings, say: Say) -> Path:
    if launch.model.id != TINY_MOE:
        return settings.weights(launch).fetch(say, refresh=True)
    # The engine that will serve it makes it, so this installs the CPU engine too.
    if settings.target(launch) == CPU:
        settings = replace(settings, runner=load_runners(settings.root)[CPU])
    return Path(make_plan(launch, settings, say).model_path)
