from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from harness.core.errors import HarnessError
from harness.core.model import TINY_MOE, Model
from harness.core.progress import ProgressFn
from harness.core.registration import Launch
from harness.core.runner import CPU, load_runners
from harness.runtime.options import RunOptions
from harness.serving.planning import make_plan
from harness.serving.resolved_launch import ResolvedLaunch, resolve


def prefetch_all(
    launches: Sequence[Launch], options: RunOptions, say: ProgressFn
) -> Iterator[tuple[Model, Path | HarnessError]]:
    """Each model once, with its folder or why it has none. One failure stops no other."""
    distinct = {}
    # SGLang's own files name a model by its hub id, whatever folder the profile has for it.
    unmapped = replace(options, runner=msgspec.structs.replace(options.runner, models={}))
    for launch in launches:
        resolved = resolve(launch, unmapped if launch.is_discovered else options)
        distinct[launch.model.id, launch.model.revision, resolved.weights.is_dummy] = resolved
    for resolved in distinct.values():
        try:
            yield resolved.launch.model, _prefetch(resolved, say)
        except HarnessError as error:
            yield resolved.launch.model, error


def _prefetch(resolved: ResolvedLaunch, say: ProgressFn) -> Path:
    launch, options = resolved.launch, resolved.options
    if launch.model.id != TINY_MOE:
        return resolved.weights.fetch(say, refresh=True)
    # The engine that will serve it makes it, so this installs the CPU engine too.
    if resolved.target == CPU:
        resolved = resolve(launch, replace(options, runner=load_runners(options.root)[CPU]))
    return Path(make_plan(resolved, say).model_path)
