"""Find SGLang's test library, for a project that is no checkout of SGLang."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness.core.errors import InputError
from harness.core.runner import Runner
from harness.engines.installation import chosen_python, look_into, nearby_pythons
from harness.runtime.provision.cache import is_built
from harness.runtime.provision.cpu_engine import cpu_engine_folder, install_cpu_engine
from harness.runtime.provision.python import cpu_engine_python


def installed_sglang(
    python: str | None, runner_name: str | None, runners: Mapping[str, Runner]
) -> Path | None:
    """The folder of the SGLang that the files would import. On the CPU, it may install ours."""
    runner = runners.get(runner_name or os.environ.get("MOE_HARNESS_RUNNER", ""))
    env = runner.env if runner else {}
    if named := chosen_python(python) or (runner and runner.engine_python):
        return _folder_in(named, env)
    for nearby in reversed(nearby_pythons()):
        with suppress(InputError):  # the system's python3 may be too old for the probe
            if folder := _folder_in(nearby, env):
                return folder
    if runner and runner.is_cpu:
        install_cpu_engine(lambda message: print(message, file=sys.stderr))
    if is_built(cpu_engine_folder()):
        return _folder_in(str(cpu_engine_python()), {})
    return None


def _folder_in(python: str, env: Mapping[str, str]) -> Path | None:
    folder = look_into(python, env, Path("/")).sglang_folder
    return Path(folder) if folder else None
