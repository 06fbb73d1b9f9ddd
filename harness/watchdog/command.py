"""Any command under the watchdog."""

import itertools
import math
import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from harness.diagnose.signature import Signature
from harness.host.gpus import Gpu, visible_gpus
from harness.host.locks import Lock
from harness.launch.local import Command, ProcessTree
from harness.launch.log_follower import LogFollower
from harness.spec.attempt_folders import new_attempt_folder
from harness.spec.errors import InputError
from harness.spec.secrets import Secrets
from harness.watchdog.flight_recorder import FlightRecorder
from harness.watchdog.inquest import Verdict
from harness.watchdog.job import LocalJob
from harness.watchdog.signs import COMMAND_PATIENCE_S
from harness.watchdog.watchdog import TICK_S, Watchdog

_QUOTED_VALUE = re.compile(r"""(--[\w-]+|\w+(?==))[ =](['"])(.*?)\2""")


@dataclass(frozen=True)
class Watch:
    signatures: Sequence[Signature]
    gpus: Sequence[Gpu]
    stall_s: float
    echo: Callable[[bytes], object]
    patience_s: float = COMMAND_PATIENCE_S
    timeout_s: float = math.inf
    locks: Sequence[Lock] = ()

    def run(self, command: Command, secrets: Secrets) -> Verdict | None:
        """None if the command succeeded. The evidence goes beside its log."""
        folder, script = command.log.parent, shlex.join(map(secrets.hide, command.argv))
        (folder / "command.sh").write_bytes(os.fsencode(script + "\n"))
        recorder, follower = FlightRecorder(folder), LogFollower(command.log)
        # Buffered output would pass for silence.
        command = replace(command, env={**command.env, **recorder.env(), "PYTHONUNBUFFERED": "1"})
        deadline = time.monotonic() + self.timeout_s
        with ExitStack() as stack:
            stack.callback(recorder.remove_pipes)
            tree = stack.enter_context(ProcessTree([command], secrets, self.locks))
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
) -> tuple[Verdict | None, Path]:
    """The verdict, which is None if the command succeeded, and the folder of evidence."""
    if not shutil.which(argv[0]):
        raise InputError(f"{argv[0]}: no such command")
    gpus, secrets = visible_gpus(), Secrets.among(os.environ, *_options_in(argv))
    folder = new_attempt_folder(out.absolute() / "watch")
    command = Command(argv, os.environ, folder / "output.log", reads_stdin=True)
    watch = Watch(signatures, gpus, stall_s, echo, timeout_s=timeout_s)
    return watch.run(command, secrets), folder


def _options_in(argv: Sequence[str]) -> Iterator[dict[str, str]]:
    """Each `--name value`, `name=value` and bearer token, in a shell's script too."""
    words = [word.strip("'\";") for word in " ".join(argv).split()]
    pairs = [*itertools.pairwise(words), *itertools.pairwise(argv)]
    yield from ({name: value} for name, value in pairs if re.fullmatch(r"--\S+", name))
    yield from ({"token": value} for word, value in pairs if word == "Bearer")
    assignments = [*words, *(arg for arg in argv if arg.startswith("--"))]
    yield from (dict([word.split("=", 1)]) for word in assignments if "=" in word)
    yield from ({match[1]: match[3]} for arg in argv for match in _QUOTED_VALUE.finditer(arg))
