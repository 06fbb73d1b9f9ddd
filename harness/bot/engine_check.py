"""In SGLang's repository, the engine under test must be the checkout and no other."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from packaging.version import Version

from harness.engines.installation import NEWEST, chosen_python, find_python, nearby_pythons
from harness.sglang_ci.release import release_of_checkout
from harness.spec.errors import InfrastructureError, InputError
from harness.spec.runner import Runner

PACKAGE = "python/sglang/__init__.py"

# A folder with no __init__.py has no origin, and can still hide the checkout.
_FIND = """
import importlib.util
spec = importlib.util.find_spec("sglang")
print("found:", (spec.origin or list(spec.submodule_search_locations)[0]) if spec else "")
"""


def check_engine(root: Path, runner: Runner) -> Version:
    """Returns the checkout's release, since a clone without tags installs itself as 0.0.0."""
    if not (own := root / PACKAGE).is_file():
        raise InputError(f"{root} is not a checkout of SGLang: it has no {PACKAGE}")
    named = chosen_python(None) or runner.engine_python
    if runner.is_cpu and not named:
        raise InputError(
            f"the runner {runner.name} would use the harness's own CPU engine, not this checkout; "
            "name a Python that has the checkout with MOE_HARNESS_ENGINE_PYTHON"
        )
    # Both nearby ones, since our tests and SGLang's files try them in opposite orders.
    pythons = [find_python(python) for python in ([named] if named else nearby_pythons())]
    found = {python: path for python in pythons if (path := _sglang_of(python, runner.env))}
    if not found:
        raise InfrastructureError(f"SGLang is not installed in {' or '.join(map(str, pythons))}")
    for python, path in found.items():
        if Path(path).resolve() != own.resolve():
            raise InfrastructureError(f"{python} imports {path}, not the commit under test, {own}")
    return release_of_checkout(root) or NEWEST


def _sglang_of(python: Path, env: Mapping[str, str]) -> str:
    try:
        argv = [str(python), "-c", _FIND]
        printed = subprocess.check_output(argv, env={**os.environ, **env}, text=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        raise InputError(f"the engine's Python {python} does not run as Python 3") from None
    return printed.rpartition("found:")[2].strip()
