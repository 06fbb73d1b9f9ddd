"""One of SGLang's files, once, under the watchdog."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from harness.core.errors import InputError
from harness.core.progress import ProgressFn
from harness.core.records import EngineSource
from harness.engines.installation import find_python, look_into, nearby_pythons
from harness.runtime.doctor.admission import Admission
from harness.runtime.doctor.gather import gather
from harness.runtime.doctor.probes.request import ProbeRequest
from harness.runtime.doctor.rule import Trait
from harness.runtime.host.gpu_memory import wait_until_idle
from harness.runtime.host.local import Command
from harness.runtime.options import RunOptions
from harness.runtime.provision.cpu_engine import cpu_engine_folder, with_shim
from harness.runtime.watchdog.command import Watch
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.serving.engine_choice import find_engine
from harness.suites.sglang.environment import ci_environment
from harness.suites.sglang.registration import FileRegistration

# Their tests kill servers on purpose, and then pause for 20 s.
PATIENCE_S = 30

_IMPORTS_SGLANG = re.compile(rb"^(from|import) sglang\b", re.MULTILINE)


def choose_python(sources: Iterable[bytes], options: RunOptions, say: ProgressFn) -> str:
    """The named one; else the first that has SGLang; else, on the CPU, our own engine."""
    if named := options.named_python:
        return str(find_python(named))
    nearby = [str(find_python(python)) for python in reversed(nearby_pythons())]  # as run_suite.py
    if not any(map(_IMPORTS_SGLANG.search, sources)):
        return nearby[0]
    with_sglang = (p for p in nearby if look_into(p, options.runner.env, Path("/")).has_sglang)
    return next(with_sglang, None) or str(find_engine(options, say).python)


def engine_of_file(argv: list[str], options: RunOptions) -> EngineSource | None:
    """Python looks in a script's own folder first."""
    return look_into(argv[0], options.runner.env, Path(argv[1]).parent).source()


def run_file(
    file: FileRegistration,
    argv: list[str],
    cwd: Path,
    folder: Path,
    timeout_s: float,
    options: RunOptions,
    say: ProgressFn,
    echo: Callable[[bytes], object],
) -> Verdict | None:
    """None if it passed. It holds every GPU, since their tests use a fixed port and any GPU."""
    runner, gpus = options.runner, options.gpus
    if options.uses_slurm:
        raise InputError(f"SGLang's own files run on one machine, and {runner.name} is a cluster")
    # Their helpers start `sglang` and `python3` by name.
    path = os.pathsep.join([str(Path(argv[0]).parent), os.environ.get("PATH", os.defpath)])
    env = {**os.environ, **ci_environment(file, runner, folder), **runner.env, "PATH": path}
    if Path(argv[0]).is_relative_to(cpu_engine_folder()):
        env["PYTHONPATH"] = with_shim(env.get("PYTHONPATH", ""))
    command = Command(argv, env, folder / "output.log", cwd=cwd)
    stall_s = options.stall_s or runner.startup_stall_timeout_s
    with options.leases.hold([gpu.uuid for gpu in gpus], len(gpus), argv[1], say) as lease:
        wait_until_idle(gpus, runner.idle_gib, runner.release_timeout_s, say)
        probe_request = ProbeRequest(
            env=runner.env, pythons=argv[:1], engine_env=runner.env, out=str(folder)
        )
        # Their flags are unknown here, so only what spoils every GPU test stops them.
        traits: list[Trait] = ["gpu"] if gpus else []
        admission = Admission(options.host_rules, runner, traits, options.ignores_host)
        admission.check([gather(probe_request)], folder, say)
        watch = Watch(
            options.signatures,
            gpus,
            stall_s,
            echo,
            PATIENCE_S,
            timeout_s,
            lease.locks,
            may_run_two_servers=True,
        )
        return watch.run(command)
