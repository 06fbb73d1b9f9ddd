"""Build one commit, and run the test on it."""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from harness.core.errors import ExitCode, InfrastructureError, InputError
from harness.core.files import near, read_record
from harness.core.outputs import delete_folder, make_folder
from harness.core.ownership import Kind, is_ours
from harness.core.records import Result, Run
from harness.experiments.bisect.verdict import Observation
from harness.runtime.host.command import TIMED_OUT, run_command

JOB_VARIABLE = "MOE_HARNESS_BISECT_JOB"  # not a file, since the options may hold a key
METRIC_REPEATS = 3


class BisectJob(msgspec.Struct, kw_only=True):
    test: str
    project: str
    repo: str
    good: str
    bad: str
    out: str
    build: str | None
    build_timeout_s: float
    run_args: list[str]
    repeat: int
    metric: str | None = None
    is_solo: bool = False

    @property
    def displaced(self) -> Path:
        """Where files go that were changed or made in the checkout during the search."""
        return Path(self.out, "displaced")

    def new_folder(self, name: str) -> Path:
        """Replaces an earlier search's folder. If anything else has the name, adds a number."""
        for suffix in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
            if is_ours(folder := Path(self.out, name + suffix), Kind.FOLDER):
                delete_folder(folder)
            if not os.path.lexists(folder):
                break
        make_folder(folder)
        return folder


def observe(job: BisectJob, commit: str) -> Iterator[Observation]:
    """Up to `repeat` runs of the commit, which must be checked out."""
    folder = job.new_folder(commit[:10])
    if job.build:
        log = folder / "build.log"
        if code := run_command(["sh", "-c", job.build], job.repo, log, job.build_timeout_s):
            cause = "timed out" if code == TIMED_OUT else f"exited with {code}"
            yield Observation(obstacle=f"the build {cause}; see {near(log)}")
            return
    for number in range(1, job.repeat + 1):
        out, log = folder / f"run-{number}", folder / f"run-{number}.log"
        argv = [sys.executable, "-m", "harness", "run", *job.run_args, f"--out={out}", job.test]
        code = run_command(argv, job.project, log)
        if code in (ExitCode.OK, ExitCode.FAILED) and (out / "results.json").exists():
            yield _observation(read_record(out / "results.json", Run), job)
            continue
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        if code == ExitCode.INFRASTRUCTURE:  # every later verdict would be in doubt too
            raise InfrastructureError(f"the machine failed at {commit[:10]}; see {near(log)}")
        yield Observation(obstacle=last_line.removeprefix("ERROR: "))


def _observation(run: Run, job: BisectJob) -> Observation:
    seen, metric = Observation(), job.metric
    if job.is_solo and len(launches := {attempt.launch for attempt in run.attempts.values()}) > 1:
        raise InputError(f"--solo follows one launch; name one, such as '{min(launches)}'")
    for result in run.results:
        if result.outcome == "passed":
            seen.passed.add(result.id)
        elif result.is_waiting:
            seen.messages[result.id] = "needs its parity baseline; name the test without [VARIANT]"
        else:
            seen.messages[result.id] = result.message
        if result.diagnosis and result.diagnosis.fingerprint:
            seen.fingerprints[result.id] = result.diagnosis.fingerprint
        metrics = _metrics(result, run)
        if metric and metric in metrics and seen.metrics.get(metric) not in (None, metrics[metric]):
            raise InputError(f"several tests measure {metric}; name one, such as '{result.id}'")
        seen.metrics |= metrics
    return seen


def _metrics(result: Result, run: Run) -> dict[str, float]:
    if attempt := run.attempts.get(result.attempt or ""):
        return attempt.metrics | result.metrics
    return dict(result.metrics)
