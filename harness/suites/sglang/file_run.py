"""One of SGLang's files, or one part of it, once, under the watchdog."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from harness.core.attempt_folders import AttemptFolder
from harness.core.errors import InputError
from harness.core.progress import ProgressFn
from harness.core.runner import Runner
from harness.engines.command import CPU_ENGINE_ENV
from harness.engines.installation import NEWEST, SGLANG, Engine, look_into
from harness.runtime.job_spec import HostCheck, JobSpec
from harness.runtime.nodes.machines import LeaseRequest, NodeLease, ProcessSpec
from harness.runtime.options import RunOptions
from harness.runtime.provision.cpu_engine import cpu_engine_folder, with_shim
from harness.runtime.provision.python import MissingModulesError, choose_python
from harness.runtime.run_job import JobObserver, RunningJob, run_job
from harness.runtime.watch import CommandFollower, EchoFn, record_command, user_process
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.serving.engine_choice import find_engine
from harness.suites.sglang.discovery.findings import Part
from harness.suites.sglang.environment import ci_environment
from harness.suites.sglang.registration import FileRegistration
from harness.suites.sglang.takeover.listener import listening
from harness.suites.sglang.takeover.servers import PartServers, PartSettings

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


def engine_of_file(argv: list[str], options: RunOptions) -> Engine:
    """Whatever its release, since the file writes its own flags."""
    # Python looks in a script's own folder first.
    found = look_into(argv[0], options.runner.env, Path(argv[1]).parent)
    version = NEWEST
    with suppress(InvalidVersion):
        version = Version(found.versions.get("sglang", ""))
    version = options.engine_version or version
    env = options.runner.env
    return Engine(found.python, version, found.versions, env=env, source=found.source())


@dataclass(frozen=True, kw_only=True)
class FileRun:
    """It holds every GPU, since such tests use a fixed port and any GPU."""

    file: FileRegistration
    argv: list[str]  # a Python, the file and its arguments
    cwd: Path
    folder: AttemptFolder
    timeout_s: float
    options: RunOptions
    say: ProgressFn
    echo: EchoFn

    def run_whole(self) -> Verdict | None:
        """None if it exited 0."""
        with self._running(self.argv, self.argv) as running:
            follower = CommandFollower(running, self.echo, self.timeout_s)
            follower.follow_command()
            follower.echo_the_rest()
        return running.watchdog.verdict

    def run_part(self, part: Part, engine: Engine) -> tuple[Verdict | None, PartServers]:
        patience_s = min(PATIENCE_S, self._stall_s / 2)
        settings = PartSettings(self.file, part, self.options, engine, patience_s)
        shown = ["moe-harness", "run", f"{self.file.file}[{part.name}]"]
        with listening(part) as listener, self._running(listener.command(self.argv), shown) as job:
            servers = PartServers(settings, job, os.environ | self._env, self.say)
            listener.answer_for(servers)
            follower, is_interrupted = CommandFollower(job, self.echo, self.timeout_s), True
            try:
                follower.follow_command(lambda: servers.must_end_the_file(self.echo))
                verdict, is_interrupted = job.watchdog.verdict, False
                if not verdict and not job.has_succeeded:
                    servers.has_ended_the_file = True
                    job.job.kill()  # or it would go on to start its next server
                follower.echo_the_rest()
            finally:
                servers.close(is_interrupted)
            for server in servers.servers:
                self.echo(server.log.new_bytes())
        return verdict, servers

    @property
    def _stall_s(self) -> float:
        return self.options.stall_s or self.options.runner.startup_stall_timeout_s

    @property
    def _env(self) -> dict[str, str]:
        return _environment(self.file, self.argv[0], self.options.runner, self.folder.path)

    @contextmanager
    def _running(self, argv: list[str], shown: list[str]) -> Iterator[RunningJob]:
        options = self.options
        runner, gpus = options.runner, options.gpus
        if options.uses_slurm:
            raise InputError(
                f"SGLang's own files run on one machine, and {runner.name} is a cluster"
            )
        process = user_process(argv, self._env, self.cwd, may_repeat_ranks=True)
        spec = JobSpec(
            processes=lambda leases: [process],
            stall_s=self._stall_s,
            lease=LeaseRequest(holder=self.argv[1], gpu_count=len(gpus), awaits_release=False),
            # Its flags are unknown here, so only what spoils every GPU test stops it.
            host_check=HostCheck(
                traits=["gpu"] if gpus else [],
                python=argv[0],
                engine_env=runner.env,
                env=runner.env,
            ),
            patience_s=PATIENCE_S,
        )
        recorder = _CommandRecorder(self.folder, shown)
        with run_job(spec, options, self.folder.path, self.say, recorder) as running:
            yield running


@dataclass
class _CommandRecorder(JobObserver):
    """Only a file that is really started gets a command.sh."""

    folder: AttemptFolder
    argv: list[str]

    def on_starting(self, processes: Sequence[ProcessSpec], leases: Sequence[NodeLease]) -> None:
        record_command(self.argv, self.folder)


def _environment(
    file: FileRegistration, python: str, runner: Runner, folder: Path
) -> dict[str, str]:
    # SGLang's test helpers start `sglang` and `python3` by name.
    path = os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", os.defpath)])
    env = {**ci_environment(file, runner, folder), **runner.env, "PATH": path}
    if Path(python).is_relative_to(cpu_engine_folder()):
        env["PYTHONPATH"] = with_shim((os.environ | env).get("PYTHONPATH", ""))
        env = {k: v for k, v in CPU_ENGINE_ENV.items() if k not in os.environ} | env
    return env
