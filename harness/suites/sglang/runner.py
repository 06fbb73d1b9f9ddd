"""SGLang's files, one after another, with the run's record on disk after each."""

import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from harness.core.attempt_folders import OUTPUT_LOG, AttemptFolder, folder_of_test
from harness.core.errors import GpuBusyError, InfrastructureError, InputError
from harness.core.progress import ProgressFn
from harness.core.quarantine import Quarantine
from harness.core.records import Result, Run
from harness.diagnose.diagnosis import diagnose_failure, diagnose_files
from harness.results.history.lookup import HistoryLookup
from harness.results.history.records import Series
from harness.results.runs.results import failed_tests, pending_result
from harness.results.runs.saver import Saver
from harness.runtime.options import RunOptions
from harness.runtime.watchdog.describe import describe_verdict
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.suites.sglang.file_output import FileOutcome, MetricLines, ending_in
from harness.suites.sglang.file_run import engine_of_file, python_for_files, run_file
from harness.suites.sglang.policy import FilePolicy
from harness.suites.sglang.registration import (
    NO_MAIN,
    FileRegistration,
    drops_its_verdict,
    parse,
    runs_its_tests,
)
from harness.suites.sglang.summary import FileTally
from harness.suites.sglang.tree import FOLDERS, SglangTree


class FileRunner:
    def __init__(
        self,
        tree: SglangTree,
        options: RunOptions,
        policy: FilePolicy,
        history: HistoryLookup,
        say: ProgressFn,
    ) -> None:
        self._tree, self._options, self._policy = tree, options, policy
        self._history, self._say = history, say
        self._quarantine = Quarantine.of_project(options.root)

    def command_for(self, file: str, python: str) -> list[str]:
        return [python, str(self._tree.root / file), "-f"]

    def run(self, files: Sequence[FileRegistration], record: Run) -> list[FileTally]:
        """Puts their results first in `record`, and saves it after each."""
        results = [_before_its_run(file) for file in files]
        failed_before, ids = failed_tests(record), {result.id for result in results}
        record.results = [*results, *(other for other in record.results if other.id not in ids)]
        work = [
            (f, FileTally(r)) for f, r in zip(files, results, strict=True) if f.disabled is None
        ]
        sources = (self._tree.sources[file.file] for file, _ in work)
        python = python_for_files(sources, self._options, self._say)
        saver = Saver(record, self._options.out)
        saver.save()
        if saver.error:
            raise InputError(f"cannot write to {self._options.out}: {saver.error}")
        for file, tally in work:
            may_go_on = self._judge(file, tally, python)
            tally.result.flaky |= tally.result.outcome == "passed" and file.file in failed_before
            saver.add(tally.result)
            self._say(f"{tally.result.outcome.upper()}  {file.file}")
            if not may_go_on:
                break
        for _, tally in work:
            if tally.result.outcome == "not-run":
                tally.result.message = "not run: an earlier file failed"
                tally.result.incomplete = None
        saver.save(results)
        return [tally for _, tally in work]

    def _judge(self, file: FileRegistration, tally: FileTally, python: str) -> bool:
        """Whether the next file may run."""
        result, options, were_gpus_busy = tally.result, self._options, False
        try:
            if not runs_its_tests(parse(self._tree.sources[file.file], file.file)):
                raise InputError(NO_MAIN)
            while not self._attempt(file, tally, python):
                self._say(f"{result.message}; again in {self._policy.retry_wait_seconds:g} s")
                time.sleep(self._policy.retry_wait_seconds)
        except (InputError, InfrastructureError) as error:
            result.outcome = "error"
            if isinstance(error, InputError):
                result.outcome = "failed"
            result.message = result.details = str(error)
            result.incomplete = None
            result.diagnosis = diagnose_failure(result.message, options.signatures)
            if were_gpus_busy := isinstance(error, GpuBusyError):
                self._options = options.with_brief_wait()
        if result.outcome != "error":
            ruling = self._quarantine.rule_on(
                result.id, options.runner.name, None, result.diagnosis
            )
            result.quarantine = ruling.excuse
            result.notes = [*ruling.notes, *self._engine_notes(result)]
        if result.outcome == "failed" and result.diagnosis:
            series = Series(result.id, options.runner.name, options.mode)
            result.status_on_main = self._history.status_on_main(
                series, result.diagnosis.fingerprint
            )
            if result.quarantine:
                result.outcome = "quarantined"
        if result.outcome == "error":
            return were_gpus_busy
        return result.outcome != "failed" or self._policy.continue_on_error

    def _attempt(self, file: FileRegistration, tally: FileTally, python: str) -> bool:
        """Whether this attempt is the last."""
        result, out, root = tally.result, self._options.out, self._tree.root
        folder = AttemptFolder.create(folder_of_test(out, file.file))
        log = folder.path / OUTPUT_LOG
        result.attempt = folder.path.relative_to(out).as_posix()
        argv = self.command_for(file.file, python)
        cwd = root
        if (root / FOLDERS[0]).is_dir():
            cwd = root / "test"  # as in SGLang's workflows
        self._say(f"running {shlex.join(argv)}")
        result.engine, metric_lines = engine_of_file(argv, self._options), MetricLines()

        def echo(output: bytes) -> None:
            metric_lines.read(output)
            _echo(output)

        start, timeout_s = time.monotonic(), self._policy.timeout_s(file.est_time)
        verdict = run_file(file, argv, cwd, folder, timeout_s, self._options, self._say, echo)
        tally.attempts, tally.last_attempt_s = tally.attempts + 1, time.monotonic() - start
        result.seconds = round(tally.last_attempt_s, 3)
        result.metrics = metric_lines.metrics()
        is_dropped = drops_its_verdict(parse(self._tree.sources[file.file], file.file))
        ending = FileOutcome("failed")
        if not verdict:
            ending = ending_in(log, is_dropped)
            if ending.outcome == "failed":
                verdict = self._verdict_on_exit_0(log, ending.message)
        result.outcome, result.flaky = ending.outcome, tally.attempts > 1
        result.details, result.diagnosis = "", None
        if verdict:
            result.details, result.diagnosis = describe_verdict(verdict), verdict.diagnosis
        result.message = result.details.partition("\n")[0] or ending.message
        result.incomplete = None
        return not verdict or not self._policy.retries(verdict.diagnosis, tally.attempts)

    def _engine_notes(self, result: Result) -> list[str]:
        own = self._tree.root / "python/sglang"
        if result.engine and own.is_dir() and not own.samefile(result.engine.folder):
            return ["it did not test this checkout's SGLang; for that, run `pip install -e python`"]
        return []

    def _verdict_on_exit_0(self, log: Path, message: str) -> Verdict:
        signatures = self._options.signatures
        diagnosis = diagnose_files([log], signatures).diagnosis
        if diagnosis.category == "none":
            diagnosis = diagnose_failure(message, signatures)
        diagnosis.notes.append(f"it exited 0, but {message}")
        return Verdict(diagnosis)


def _before_its_run(file: FileRegistration) -> Result:
    result = pending_result(file.file, file.file)
    if file.disabled is not None:
        result.outcome, result.message = "skipped", f"disabled: {file.disabled}"
        result.incomplete = None
    return result


def _echo(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
