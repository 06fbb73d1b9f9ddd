"""What a replayed server is given to do, for a failure that came while it served."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from harness.core.errors import InputError
from harness.core.files import read_record
from harness.core.records import Diagnosis, Fraction, Run
from harness.engines.command import fraction_flags
from harness.runtime.host.command import run_command
from harness.runtime.host.local import Command, ProcessTree
from harness.runtime.options import RunOptions
from harness.serving.evidence import Evidence
from harness.serving.live_server import LiveServer

_OUT = ".tests"


def local_tests(launch_id: str | None, root: Path) -> str | None:
    """The launch's id, if it names one of this project's own registered files."""
    file = (root / (launch_id or "").partition("[")[0]).resolve()
    is_ours = file.is_relative_to((root / "registered").resolve()) and file.suffix == ".py"
    return launch_id if is_ours and file.is_file() else None


def local_file_part(launch_id: str | None, root: Path) -> str | None:
    """The launch's id, if it names one of SGLang's files in this checkout."""
    file = (root / (launch_id or "").partition("[")[0]).resolve()
    is_here = file.is_relative_to((root / "test/registered").resolve()) and file.suffix == ".py"
    return launch_id if is_here and file.is_file() else None


def run_file_part(
    launch_id: str, options: RunOptions, fraction: Fraction | None, evidence: Evidence
) -> None:
    """Such a file starts its own server, so the replay is a run of that part."""
    argv = [sys.executable, "-m", "harness", "run", f"--out={evidence.folder / _OUT}"]
    argv += [f"--lease-dir={options.leases.folder}", f"./{launch_id}"]
    flags = options.engine_flags
    if fraction and fraction.source != "test":
        flags = fraction_flags(fraction.value) | flags
    argv += replace(options, engine_flags=flags).launch_options
    given = {
        "--runner": options.is_runner_named and options.runner.name,
        "--engine-python": options.engine_python,
        "--engine-version": options.engine_version,
    }
    argv += [f"{flag}={value}" for flag, value in given.items() if value]
    if options.ignores_host:
        argv.append("--ignore-host")
    argv.append("--timeout-from-est-time")
    log = evidence.folder / ".tests.log"
    if run_command(argv, options.root, log) not in (0, 1):
        raise InputError(f"{launch_id} could not be run; see {log}")
    evidence.attempt.state = "stopped"


def run_tests(launch_id: str, root: Path, server: LiveServer, evidence: Evidence) -> None:
    """They run in a process of their own, which is ended if the server fails."""
    argv = [sys.executable, "-m", "harness", "run", f"--server-url={server.url}"]
    argv += [f"--out={evidence.folder / _OUT}", f"./{launch_id}"]
    if server.api_key:
        argv.append(f"--engine-arg=--api-key={server.api_key}")
    command = Command(argv, os.environ, evidence.folder / ".tests.log", cwd=root)
    with ProcessTree([command]) as tree:
        code = tree.wait(on_tick=server.check_alive)
    server.check_alive(1 if code else 0)
    if code not in (0, 1):
        raise InputError(f"the tests of {launch_id} could not be run; see {command.log}")


def failures_in(evidence: Evidence) -> list[Diagnosis]:
    """Of the tests that finished, if any ran."""
    file = evidence.folder / _OUT / "results.json"
    if not file.exists():
        return []
    return [result.diagnosis for result in read_record(file, Run).results if result.diagnosis]
