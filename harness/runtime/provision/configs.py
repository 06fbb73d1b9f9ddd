"""Find a model's config, as cheaply as it can be had."""

from pathlib import Path

from harness.core.architecture import Architecture, shipped_config_file
from harness.core.model import Model
from harness.core.runner import Runner


def find_config(model: Model, runner: Runner, root: Path) -> Architecture:
    """In the file or folder that the model names, shipped, in the hub's cache or on the hub."""
    if (path := root / model.id).is_file():
        return Architecture.read(path)
    is_elsewhere = path.is_dir() or model.revision or model.id in runner.models
    if not is_elsewhere and (shipped := shipped_config_file(model.id)):
        return Architecture.read(shipped)
    # Imported late: the hub's client takes longer to load than all the rest of a plan.
    from harness.runtime.provision.weights import Weights

    return Weights(model, runner, root).architecture()
