"""Which Python the ranks run in."""

from pathlib import Path

from harness.core.errors import InputError
from harness.core.progress import ProgressFn
from harness.ep.job import Backend
from harness.runtime.options import RunOptions
from harness.runtime.provision.python import MissingModulesError, choose_python

_PACKAGES = {
    "tomllib": "Python 3.11 or newer",
    "torch": "torch",
    "cuda.core": "cuda-core",
    "cuda.bindings": "cuda-bindings",
    "deep_ep": "DeepEP",
}
_MODULES: dict[Backend, tuple[str, ...]] = {
    "kernels": ("cuda.core", "cuda.bindings"),
    "torch": (),
    "deepep": ("deep_ep",),
    "deepep-elastic": ("deep_ep",),
}


class MissingPackageError(InputError):
    pass


def find_interpreter(backend: Backend, options: RunOptions, say: ProgressFn) -> Path:
    modules = ("tomllib", "torch", *_MODULES[backend])
    try:
        return choose_python(modules, options.runner, options.named_python, say)
    except MissingModulesError as error:
        packages = " and ".join(_PACKAGES[module] for module in error.modules)
        raise MissingPackageError(
            f"the {backend} back end needs {packages}, which {error.python} lacks; "
            "install that, or name another Python with --engine-python"
        ) from None
