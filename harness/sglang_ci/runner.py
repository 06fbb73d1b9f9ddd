"""SGLang's files, one after another, with the run's record on disk after each."""

import shlex
import sys
import time
from collections.abc import Sequence

from harness.diagnose.diagnosis import diagnose_failure
from harness.history.past import Past
from harness.history.records import Series
from harness.progress import Say
from harness.report.results import UNFINISHED, save_results
from harness.serving.settings import Settings
from harness.sglang_ci.file_run import choose_python, metrics_in, run_file
from harness.sglang_ci.policy import Policy
from harness.sglang_ci.registration import NO_MAIN, FileRegistration, parse, runs_its_tests
from harness.sglang_ci.summary import Tally
from harness.sglang_ci.tree import FOLDERS, Tree
from harness.spec.attempt_folders import folder_of_test, new_attempt_folder
from harness.spec.errors import InfrastructureError, InputError
from harness.spec.quarantine import Quarantine
from harness.spec.records import Result, Run
from harness.watchdog.describe import describe_verdict


class FileRunner:
    def __init__(
        self, tree: Tree, settings: Settings, policy: Policy, past: Past, say: Say
    ) -> None:
        self._tree, self._settings, self._policy = tree, settings, policy
        self._past, self._say = past, say
        self._quarantine = Quarantine.of_project(settings.root)

    def command_for(self, file: str, python: str) -> list[str]:
        return [python, str(self._tree.root / file), "-f"]

    def run(self, files: Sequence[FileRegistration], record: Run) -> list[Tally]:
        """Puts their results first in `record`, and saves it after each."""
        results = [_before_its_run(file) for file in files]
        record.results[:0] = results
        work = [(f, Tally(r)) for f, r in zip(files, results, strict=True) if f.disabled is None]
        sources = (self._tree.sources[file.file] for file, _ in work)
        python = choose_python(sources, self._settings, self._say)
        for file, tally in work:
            save_results(record, self._settings.out)
            self._judge(file, tally, python)
            self._say(f"{(outcome := tally.result.outcome).upper()}  {file.file}")
            if outcome == "error" or (outcome == "failed" and not self._policy.continue_on_error):
                break
        for _, tally in work:
            if tally.result.outcome == "not-run":
                tally.result.message = "not run: an earlier file failed"
        return [tally for _, tally in work]

    def _judge(self, file: FileRegistration, tally: Tally, python: str) -> None:
        result, settings = tally.result, self._settings
        try:
            if not runs_its_tests(parse(self._tree.sources[file.file], file.file)):
                raise InputError(NO_MAIN)
            while not self._attempt(file, tally, python):
                self._say(f"{result.message}; again in {self._policy.retry_wait_seconds:g} s")
                time.sleep(self._policy.retry_wait_seconds)
        except (InputError, InfrastructureError) as error:
            result.outcome = "failed" if isinstance(error, InputError) else "error"
            result.message = result.details = str(error)
            result.diagnosis = diagnose_failure(result.message, settings.signatures)
        entry = self._quarantine.entry_for(result.id, settings.runner.name)
        result.quarantine = str(entry) if entry and not entry.has_expired else None
        if result.outcome == "failed" and result.diagnosis:
            series = Series(result.id, settings.runner.name, settings.mode)
            result.precedent = self._past.precedent(series, result.diagnosis.fingerprint)
            result.outcome = "quarantined" if result.quarantine else "failed"

    def _attempt(self, file: FileRegistration, tally: Tally, python: str) -> bool:
        """Whether this attempt is the last."""
        result, out, root = tally.result, self._settings.out, self._tree.root
        folder = new_attempt_folder(folder_of_test(out, file.file))
        result.attempt = folder.relative_to(out).as_posix()
        argv = self.command_for(file.file, python)
        cwd = root / "test" if (root / FOLDERS[0]).is_dir() else root  # as their workflows do
        self._say(f"running {shlex.join(argv)}")
        start, timeout_s = time.monotonic(), self._policy.timeout_s(file.est_time)
        verdict = run_file(argv, cwd, folder, timeout_s, self._settings, self._say, _echo)
        tally.attempts, tally.last_attempt_s = tally.attempts + 1, time.monotonic() - start
        result.seconds = round(tally.last_attempt_s, 3)
        result.metrics = metrics_in(folder / "output.log")
        result.outcome, result.flaky = "failed" if verdict else "passed", tally.attempts > 1
        result.details = describe_verdict(verdict) if verdict else ""
        result.message = result.details.partition("\n")[0]
        result.diagnosis = verdict.diagnosis if verdict else None
        return not verdict or not self._policy.retries(verdict.diagnosis, tally.attempts)


def _before_its_run(file: FileRegistration) -> Result:
    result = Result(id=file.file, launch=file.file, message=UNFINISHED)
    if file.disabled is not None:
        result.outcome, result.message = "skipped", f"disabled: {file.disabled}"
    return result


def _echo(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
