"""The harness's own commands, each in a process of its own and with a log."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import ExitCode
from harness.core.files import near
from harness.core.progress import ProgressFn
from harness.experiments.selftest.record import Step
from harness.runtime.host.command import TIMED_OUT, run_command
from harness.runtime.options import RunOptions

TIMEOUT_S = 600
# The machine is meant to be idle, so a long wait for it is a finding.
LEASE_TIMEOUT_S = 60

# Not the tests' verdicts: one that injects a fault is meant to fail.
_PROGRESS = re.compile(r"\d\d:\d\d:\d\d  (?!PASSED|FAILED)(.*)")


@dataclass(frozen=True)
class CommandExit:
    code: int
    log: Path

    def as_failure(self, name: str) -> Step:
        """For a command that left no verdict of its own."""
        lines = self.log.read_text(errors="replace").strip().splitlines() or [""]
        why = lines[-1].removeprefix("ERROR: ")
        if self.code == TIMED_OUT:
            why = f"not done in {TIMEOUT_S} s"
        details = f"{why}\nits output: {near(self.log)}"
        return Step(name, "failed", why, details, None, self.code == ExitCode.INFRASTRUCTURE)


@dataclass(frozen=True)
class Commands:
    options: RunOptions
    server_args: Sequence[str]  # the user's, for the commands that start a server
    folder: Path
    say: ProgressFn

    def run(self, name: str, *args: str) -> CommandExit:
        options, log = self.options, self.folder / f"{name}.log"
        argv = [sys.executable, "-m", "harness", *args, f"--lease-timeout={LEASE_TIMEOUT_S}"]
        if options.is_runner_named:
            argv.append(f"--runner={options.runner.name}")
        if options.engine_python:
            argv.append(f"--engine-python={options.engine_python}")
        env = {"MOE_HARNESS_LEASE_DIR": str(options.leases.folder), "MOE_HARNESS_HISTORY": ""}
        return CommandExit(run_command(argv, Path.cwd(), log, TIMEOUT_S, env, self._relay), log)

    def _relay(self, line: str) -> None:
        if progress := _PROGRESS.fullmatch(line):
            self.say(f"  {progress[1]}")
