"""Let PyPI's torchvision, which SGLang imports, load beside a CPU-only torch.

Its compiled operators need CUDA, and one module fails when they are absent. Text models
call none of them, so that module is left empty.
"""

import gc
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class _WithoutVisionOperators(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != "torchvision._meta_registrations":
            return None
        if sys.modules["torchvision.extension"]._has_ops():
            return None
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        pass


sys.meta_path.insert(0, _WithoutVisionOperators())
# Garbage collection would take a tenth of the time that each process spends on its imports.
gc.set_threshold(100_000)
