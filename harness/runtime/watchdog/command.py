"""Any command under the watchdog."""

import math
import os
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from harness.core import secrets
from harness.core.attempt_folders import new_attempt_folder
from harness.core.errors import InputError
from harness.core.locks import Lock
from harness.core.outputs import write_text
from harness.core.progress import ProgressFn
from harness.diagnose.signature import Signature
from harness.engines.command import SHARED_MEMORY
from harness.runtime.host.gpus import Gpu, visible_gpus
from harness.runtime.host.local import Command, ProcessTree
from harness.runtime.host.log_follower import LogFollower
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.runtime.watchdog.flight_recorder import FlightRecorder
from harness.runtime.watchdog.job import LocalJob
from harness.runtime.watchdog.leftovers import Leftovers
from harness.runtime.watchdog.monitor import COMMAND_PATIENCE_S
from harness.runtime.watchdog.watchdog import TICK_S, Watchdog


@dataclass(frozen=True)
class Watch:
    signatures: Sequence[Signature]
    gpus: Sequence[Gpu]
    stall_s: float
    echo: Callable[[bytes], object]
    patience_s: float = COMMAND_PATIENCE_S
    timeout_s: float = math.inf
    locks: Sequence[Lock] = ()
    # With it, work that the command leaves running may finish. It is told of what does not.
    say: ProgressFn | None = None
    may_run_two_servers: bool = False  # whose ranks share numbers

    def run(self, command: Command) -> Verdict | None:
        """None if the command succeeded. The evidence goes beside its log."""
        folder = command.log.parent
        secrets.learn_arguments(command.argv)
        write_text(folder / "command.sh", shlex.join(map(secrets.hide, command.argv)) + "\n")
        recorder, follower = FlightRecorder(folder), LogFollower(command.log)
        recording = recorder.env(on_request=not self.may_run_two_servers)
        # Buffered output would pass for silence.
        command = replace(command, env={**command.env, **recording, "PYTHONUNBUFFERED": "1"})
        deadline = time.monotonic() + self.timeout_s
        with ExitStack() as stack:
            stack.callback(recorder.remove_pipes)
            tree = stack.enter_context(ProcessTree([command], self.locks, SHARED_MEMORY))
            job = stack.enter_context(LocalJob(tree, self.gpus, folder))
            watchdog = Watchdog(
                job, folder, self.signatures, self.stall_s, patience_s=self.patience_s
            )
            stack.enter_context(watchdog)
            while not watchdog.verdict and tree.exit_codes() != {0: 0}:
                if time.monotonic() > deadline:
                    watchdog.report(f"timed out: not done in {self.timeout_s:g} s", is_hang=True)
                self.echo(follower.new_bytes())
                time.sleep(TICK_S)
            if self.say and not watchdog.verdict:
                leftovers = Leftovers(tree, self.stall_s, deadline, self.say)
                while leftovers.may_finish(watchdog.quiet_s):
                    self.echo(follower.new_bytes())
                    time.sleep(TICK_S)
            while output := follower.new_bytes():
                self.echo(output)
        return watchdog.verdict


def watch_command(
    argv: Sequence[str],
    out: Path,
    signatures: Sequence[Signature],
    stall_s: float,
    echo: Callable[[bytes], object],
    timeout_s: float = math.inf,
    say: ProgressFn = print,
) -> tuple[Verdict | None, Path]:
    """The verdict, which is None if the command succeeded, and the folder of evidence."""
    if not shutil.which(argv[0]):
        raise InputError(f"{argv[0]}: no such command")
    gpus = visible_gpus()
    folder = new_attempt_folder(out.absolute() / "watch")
    command = Command(argv, os.environ, folder / "output.log", reads_stdin=True)
    watch = Watch(signatures, gpus, stall_s, echo, timeout_s=timeout_s, say=say)
    return watch.run(command), folder
