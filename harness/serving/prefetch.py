from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from harness.core.errors import HarnessError
from harness.core.model import TINY_MOE, Model
from harness.core.progress import ProgressFn
from harness.core.registration import Launch
from harness.core.runner import CPU, load_runners
from harness.runtime.options import RunOptions
from harness.runtime.provision.weights import Weights
from harness.serving.planning import make_plan
from harness.serving.resolved_launch import ResolvedLaunch, resolve


def prefetch_all(
    launches: Sequence[Launch], options: RunOptions, say: ProgressFn
) -> Iterator[tuple[Model, Path | HarnessError]]:
    """Each model and draft once, with its folder or why it has none. One failure stops no other."""
    fetches: dict[object, tuple[Model, Callable[[], Path]]] = {}
    # SGLang's own files name a model by its hub id, whatever folder the profile has for it.
    unmapped = replace(options, runner=msgspec.structs.replace(options.runner, models={}))
    for launch in (server for whole in launches for server in whole.servers):
        resolved = resolve(launch, unmapped if launch.is_discovered else options)
        fetches[_key(resolved.weights)] = launch.model, partial(_prefetch, resolved, say)
        if draft := resolved.draft:
            fetches.setdefault(_key(draft), (draft.model, partial(draft.fetch, say, refresh=True)))
    for model, fetch in fetches.values():
        try:
            yield model, fetch()
        except HarnessError as error:
            yield model, error


def _key(weights: Weights) -> object:
    return weights.model.id, weights.model.revision, weights.is_dummy


def _prefetch(resolved: ResolvedLaunch, say: ProgressFn) -> Path:
    launch, options = resolved.launch, resolved.options
    if launch.model.id != TINY_MOE:
        return resolved.weights.fetch(say, refresh=True)
    # The engine that will serve it makes it, so this installs the CPU engine too.
    if resolved.target == CPU:
        resolved = resolve(launch, replace(options, runner=load_runners(options.root)[CPU]))
    return Path(make_plan(resolved, say).model_path)
