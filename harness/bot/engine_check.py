"""In SGLang's repository, the engine under test must be the checkout and no other."""

from pathlib import Path

from packaging.version import Version

from harness.core.errors import InfrastructureError, InputError
from harness.core.runner import Runner
from harness.engines.installation import NEWEST, chosen_python, look_into, nearby_pythons
from harness.engines.release import release_of_checkout

PACKAGE = "python/sglang/__init__.py"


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
    candidates = [named] if named else nearby_pythons()
    pythons = [look_into(python, runner.env) for python in candidates]
    found = {each.python: each.sglang_folder for each in pythons if each.sglang_folder}
    if not found:
        names = " or ".join(str(each.python) for each in pythons)
        raise InfrastructureError(f"SGLang is not installed in {names}")
    for python, folder in found.items():
        if not own.parent.samefile(folder):
            raise InfrastructureError(
                f"{python} imports {folder}, not the commit under test, {own.parent}"
            )
    return release_of_checkout(root) or NEWEST
