"""Which Python the ranks run in."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness.core.errors import InputError
from harness.core.progress import ProgressFn
from harness.engines.installation import find_python, nearby_pythons
from harness.ep.job import Backend
from harness.runtime.options import RunOptions
from harness.runtime.provision.cpu_engine import cpu_engine_folder, install_cpu_engine

_PACKAGES = {"torch": "torch", "cuda.core": "cuda-core", "cuda.bindings": "cuda-bindings"}
_PACKAGES |= {"deep_ep": "DeepEP", "tomllib": "Python 3.11 or newer"}
_MODULES: dict[Backend, tuple[str, ...]] = {
    "kernels": ("cuda.core", "cuda.bindings"),
    "torch": (),
    "deepep": ("deep_ep",),
    "deepep-elastic": ("deep_ep",),
}
_PROBE = """
import importlib.util, sys
for module in sys.argv[1:]:
    if importlib.util.find_spec(module.split(".")[0]) and importlib.util.find_spec(module):
        print(module)
"""


class MissingPackageError(InputError):
    pass


def find_interpreter(backend: Backend, options: RunOptions, say: ProgressFn) -> Path:
    """The engine's if one is named, else the nearest that has what the back end needs."""
    named, lacks = options.named_python, {}
    for python in dict.fromkeys(map(find_python, [named] if named else nearby_pythons())):
        lacks[python] = _lacking(
            python, ("tomllib", "torch", *_MODULES[backend]), options.runner.env
        )
        if not lacks[python]:
            return python
    if options.runner.is_cpu and not named:
        install_cpu_engine(say)  # which has torch
        return cpu_engine_folder() / "bin/python"
    python = min(lacks, key=lambda python: len(lacks[python]))
    raise MissingPackageError(
        f"the {backend} back end needs {' and '.join(lacks[python])}, which {python} lacks; "
        "install that, or name another Python with --engine-python"
    )


def _lacking(python: Path, modules: tuple[str, ...], env: Mapping[str, str]) -> list[str]:
    try:
        probe = subprocess.run(
            [python, "-", *modules],
            input=_PROBE.encode(),
            env={**os.environ, **env},
            capture_output=True,
            timeout=60,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        raise InputError(f"{python} does not run as Python 3") from None
    return [_PACKAGES[module] for module in modules if module.encode() not in probe.stdout.split()]
