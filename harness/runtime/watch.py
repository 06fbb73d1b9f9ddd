"""Run a user's command under the watchdog, until it ends or fails."""

import math
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.core import secrets
from harness.core.attempt_folders import COMMAND_FILE, OUTPUT_LOG, AttemptFolder
from harness.core.errors import InputError
from harness.core.paths import default_lease_folder
from harness.core.progress import ProgressFn
from harness.core.runner import Runner
from harness.diagnose.signature import Signature
from harness.runtime.host.gpus import visible_gpus
from harness.runtime.host.leases import Leases
from harness.runtime.host.log_follower import LogFollower
from harness.runtime.job_spec import JobSpec
from harness.runtime.nodes.machines import ProcessSpec
from harness.runtime.options import RunOptions
from harness.runtime.run_job import RunningJob, run_job
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.runtime.watchdog.job import LocalJob
from harness.runtime.watchdog.leftovers import Leftovers
from harness.runtime.watchdog.watchdog import TICK_S

EchoFn = Callable[[bytes], object]


def user_process(
    argv: Sequence[str],
    env: dict[str, str],
    cwd: Path | None = None,
    reads_stdin: bool = False,
    may_repeat_ranks: bool = False,
) -> ProcessSpec:
    return ProcessSpec(
        list(argv),
        env | {"PYTHONUNBUFFERED": "1"},  # buffered output would pass for silence
        log=OUTPUT_LOG,
        cwd=str(cwd) if cwd else None,
        reads_stdin=reads_stdin,
        is_user_command=True,
        may_repeat_ranks=may_repeat_ranks,
    )


def record_command(argv: Sequence[str], folder: AttemptFolder) -> None:
    secrets.learn_arguments(argv)
    folder.write_text(COMMAND_FILE, shlex.join(map(secrets.hide, argv)) + "\n")


class CommandFollower:
    """Passes a job's output on while it waits for the job."""

    def __init__(self, running: RunningJob, echo: EchoFn, timeout_s: float) -> None:
        self._running, self._echo, self._timeout_s = running, echo, timeout_s
        self._follower = LogFollower(running.job.logs[0])
        self._deadline = time.monotonic() + timeout_s

    def follow_command(self, must_end: Callable[[], bool] = lambda: False) -> None:
        watchdog = self._running.watchdog
        while not watchdog.verdict and not self._running.has_succeeded and not must_end():
            if time.monotonic() > self._deadline:
                watchdog.report(f"timed out: not done in {self._timeout_s:g} s", is_hang=True)
            self._tick()

    def follow_leftovers(self, stall_s: float, say: ProgressFn) -> None:
        """Let the work that the command has left running finish."""
        job = self._running.job
        assert isinstance(job, LocalJob), "a user's command runs on this machine"
        leftovers = Leftovers(job.tree, stall_s, self._deadline, say)
        while leftovers.may_finish(self._running.watchdog.quiet_s):
            self._tick()

    def _tick(self) -> None:
        self._echo(self._follower.new_bytes())
        time.sleep(TICK_S)

    def echo_the_rest(self) -> None:
        while output := self._follower.new_bytes():
            self._echo(output)


def watch_command(
    argv: Sequence[str],
    out: Path,
    signatures: Sequence[Signature],
    stall_s: float,
    echo: EchoFn,
    timeout_s: float = math.inf,
    say: ProgressFn = print,
) -> tuple[Verdict | None, Path]:
    """The verdict, which is None if the command succeeded, and the folder of evidence."""
    if not shutil.which(argv[0]):
        raise InputError(f"{argv[0]}: no such command")
    # It runs on any machine, so it reads no profile. It takes no lease and checks no host.
    runner, leases = Runner(name="", gpus=0), Leases(default_lease_folder(), 0)
    options = RunOptions(Path.cwd(), out, runner, visible_gpus(), leases, signatures=signatures)
    folder = AttemptFolder.create(out.absolute() / "watch")
    record_command(argv, folder)
    process = user_process(argv, {}, reads_stdin=True)
    spec = JobSpec(processes=lambda leases: [process], stall_s=stall_s)
    with run_job(spec, options, folder.path, say) as running:
        follower = CommandFollower(running, echo, timeout_s)
        follower.follow_command()
        if not running.watchdog.verdict:
            follower.follow_leftovers(stall_s, say)
        follower.echo_the_rest()
    return running.watchdog.verdict, folder.path
