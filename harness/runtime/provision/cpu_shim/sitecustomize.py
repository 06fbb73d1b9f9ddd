"""Let SGLang and its test library be imported without what text models never call."""

import gc
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import NoReturn

_IMPORTERS_OF_DATASETS = ("sglang.benchmark.datasets.mmmu", "sglang.test.simple_eval_mmmu_vlm")


class _WithoutVisionOperators(MetaPathFinder, Loader):
    """PyPI's torchvision has operators that need CUDA, and one module fails without them."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != "torchvision._meta_registrations":
            return None
        if sys.modules["torchvision.extension"]._has_ops():
            return None
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _WithoutDatasets(MetaPathFinder):
    """SGLang's test_utils imports `datasets` for an image benchmark. It brings pandas and Arrow.

    The stand-in comes only with those importers, so that a server never takes it for the package.
    """

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in _IMPORTERS_OF_DATASETS and not _has_datasets():
            stand_in = module_from_spec(ModuleSpec("datasets", None))
            vars(stand_in).update(load_dataset=_lack_datasets, concatenate_datasets=_lack_datasets)
            sys.modules["datasets"] = stand_in


def _has_datasets() -> bool:
    if "datasets" in sys.modules:
        return True
    spec = find_spec("datasets")
    return bool(spec and spec.origin)  # a mere folder of that name has none


def _lack_datasets(*args: object, **options: object) -> NoReturn:
    raise ModuleNotFoundError("No module named 'datasets'", name="datasets")


sys.meta_path[:0] = [_WithoutVisionOperators(), _WithoutDatasets()]
# Garbage collection would take a tenth of the time that each process spends on its imports.
gc.set_threshold(100_000)
