"""One of SGLang's files, once, under the watchdog."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.attempt_folders import AttemptFolder
from harness.core.errors import InputError
from harness.core.progress import ProgressFn
from harness.core.records import EngineSource
from harness.core.runner import Runner
from harness.engines.installation import SGLANG, look_into
from harness.runtime.job_spec import HostCheck, JobSpec
from harness.runtime.nodes.machines import LeaseRequest, NodeLease, ProcessSpec
from harness.runtime.options import RunOptions
from harness.runtime.provision.cpu_engine import cpu_engine_folder, with_shim
from harness.runtime.provision.python import MissingModulesError, choose_python
from harness.runtime.run_job import JobObserver, run_job
from harness.runtime.watch import CommandFollower, EchoFn, record_command, user_process
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.serving.engine_choice import find_engine
from harness.suites.sglang.environment import ci_environment
from harness.suites.sglang.registration import FileRegistration

# SGLang's tests kill servers on purpose, and then pause for 20 s.
PATIENCE_S = 30

_IMPORTS_SGLANG = re.compile(rb"^(from|import) sglang\b", re.MULTILINE)


def python_for_files(sources: Iterable[bytes], options: RunOptions, say: ProgressFn) -> str:
    """As in run_suite.py, python3 comes first. A named Python is used whatever it has."""
    named = options.named_python
    needs_sglang = not named and any(map(_IMPORTS_SGLANG.search, sources))
    modules = SGLANG if needs_sglang else ()
    try:
        python = choose_python(
            modules, options.runner, named, say, tries_python3_first=True, cwd=Path("/")
        )
    except MissingModulesError:
        python = find_engine(options, say).python  # raises the error that says what to do
    return str(python)


def engine_of_file(argv: list[str], options: RunOptions) -> EngineSource | None:
    """Python looks in a script's own folder first."""
    return look_into(argv[0], options.runner.env, Path(argv[1]).parent).source()


def run_file(
    file: FileRegistration,
    argv: list[str],
    cwd: Path,
    folder: AttemptFolder,
    timeout_s: float,
    options: RunOptions,
    say: ProgressFn,
    echo: EchoFn,
) -> Verdict | None:
    """None if it passed. It holds every GPU, since such tests use a fixed port and any GPU."""
    runner, gpus = options.runner, options.gpus
    if options.uses_slurm:
        raise InputError(f"SGLang's own files run on one machine, and {runner.name} is a cluster")
    env = _environment(file, argv[0], runner, folder.path)
    process = user_process(argv, env, cwd, may_repeat_ranks=True)
    spec = JobSpec(
        processes=lambda leases: [process],
        stall_s=options.stall_s or runner.startup_stall_timeout_s,
        lease=LeaseRequest(holder=argv[1], gpu_count=len(gpus), awaits_release=False),
        # Its flags are unknown here, so only what spoils every GPU test stops it.
        host_check=HostCheck(
            traits=["gpu"] if gpus else [], python=argv[0], engine_env=runner.env, env=runner.env
        ),
        patience_s=PATIENCE_S,
    )
    with run_job(spec, options, folder.path, say, _CommandRecorder(folder)) as running:
        follower = CommandFollower(running, echo, timeout_s)
        follower.follow_command()
        follower.echo_the_rest()
    return running.watchdog.verdict


@dataclass
class _CommandRecorder(JobObserver):
    """Only a file that is really started gets a command.sh."""

    folder: AttemptFolder

    def on_starting(self, processes: Sequence[ProcessSpec], leases: Sequence[NodeLease]) -> None:
        record_command(processes[0].argv, self.folder)


def _environment(
    file: FileRegistration, python: str, runner: Runner, folder: Path
) -> dict[str, str]:
    # SGLang's test helpers start `sglang` and `python3` by name.
    path = os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", os.defpath)])
    env = {**ci_environment(file, runner, folder), **runner.env, "PATH": path}
    if Path(python).is_relative_to(cpu_engine_folder()):
        env["PYTHONPATH"] = with_shim((os.environ | env).get("PYTHONPATH", ""))
    return env
