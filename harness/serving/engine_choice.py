"""Which SGLang a run uses."""

import sys
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from harness.core.progress import ProgressFn
from harness.engines.installation import (
    NEWEST,
    SGLANG,
    Engine,
    EngineNotFoundError,
    chosen_python,
    inspect_engine,
    nearby_pythons,
)
from harness.runtime.options import RunOptions
from harness.runtime.provision.cache import is_built
from harness.runtime.provision.cpu_engine import cpu_engine_folder, install_cpu_engine
from harness.runtime.provision.python import MissingModulesError, choose_python, cpu_engine_python


def uses_own_cpu_engine(options: RunOptions) -> bool:
    return options.runner.is_cpu and not options.named_python


def find_engine(options: RunOptions, say: ProgressFn, dry_run: bool = False) -> Engine:
    """Installs the CPU engine if need be. A dry run installs nothing and needs nothing."""
    version, env = options.engine_version, options.runner.env
    if named := options.named_python:
        return inspect_engine(named, env, version)
    if uses_own_cpu_engine(options):
        python = cpu_engine_python()
        if dry_run and not is_built(cpu_engine_folder()):
            say("the first real run installs this engine")
            return Engine(python, version or NEWEST)
        install_cpu_engine(say)
        return inspect_engine(str(python), {"PYTHONPATH": ""}, version)
    with suppress(MissingModulesError):
        python = choose_python(SGLANG, options.runner, None, say)
        return inspect_engine(str(python), env, version)
    if not dry_run:
        raise EngineNotFoundError(
            f"neither {sys.executable} nor python3 has SGLang; "
            "name a Python that has with --engine-python"
        )
    say(f"SGLang is not installed; these are the flags of {version or NEWEST} (--engine-version)")
    return Engine(Path("python3"), version or NEWEST)


def installed_version(python: str | None) -> Version | None:
    """Of the SGLang on this machine, which need not be any runner."""
    if named := chosen_python(python):
        return inspect_engine(named, {}).version
    for nearby in nearby_pythons():
        with suppress(EngineNotFoundError):
            return inspect_engine(nearby, {}).version
    return None
