"""Choose the Python that a job runs in."""

import sys
from collections.abc import Sequence
from pathlib import Path

from harness.core.errors import InputError
from harness.core.progress import ProgressFn
from harness.core.runner import Runner
from harness.engines.installation import find_python, look_into, nearby_pythons
from harness.runtime.provision.cache import is_built
from harness.runtime.provision.cpu_engine import cpu_engine_folder, install_cpu_engine


class MissingModulesError(InputError):
    """No Python has them all. `python` is the one that lacks the fewest."""

    def __init__(self, python: Path, modules: Sequence[str]) -> None:
        super().__init__(f"{python} lacks {' and '.join(modules)}")
        self.python, self.modules = python, modules


def choose_python(
    modules: Sequence[str],
    runner: Runner,
    named: str | None,
    say: ProgressFn,
    *,
    tries_python3_first: bool = False,
    cwd: Path | None = None,
) -> Path:
    """The named Python, or the nearest that has `modules`, or on the CPU our own engine's."""
    candidates = [named] if named else nearby_pythons()
    if tries_python3_first:
        candidates.reverse()
    if not modules:
        return find_python(candidates[0])
    found = []
    for candidate in candidates:
        try:
            installation = look_into(candidate, runner.env, cwd, modules)
        except InputError:
            if named or candidate == sys.executable:
                raise
            continue  # the system's python3 may be too old for the probe
        if not installation.missing_modules:
            return installation.python
        found.append(installation)
    if runner.is_cpu and not named:
        install_cpu_engine(say)
        return cpu_engine_python()
    closest = min(found, key=lambda installation: len(installation.missing_modules))
    raise MissingModulesError(closest.python, closest.missing_modules)


def pythons_to_probe(runner: Runner, named: str | None) -> list[str]:
    """Where the engine may be, for a probe that installs nothing and may run on another node."""
    if named:
        return [named]
    if runner.name and runner.is_cpu and is_built(cpu_engine_folder()):
        return [str(cpu_engine_python())]
    return nearby_pythons()


def cpu_engine_python() -> Path:
    return cpu_engine_folder() / "bin/python"
