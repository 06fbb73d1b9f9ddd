"""SGLang's files and their parts, one after another, with the run's record on disk after each."""

import time
from collections.abc import Sequence

from harness.core.errors import GpuBusyError, HostUnusableError, InfrastructureError, InputError
from harness.core.progress import ProgressFn
from harness.core.quarantine import Quarantine
from harness.core.records import Result, Run
from harness.diagnose.diagnosis import diagnose_failure
from harness.results.history.lookup import HistoryLookup
from harness.results.runs.results import failed_tests, pending_result
from harness.results.runs.saver import Saver
from harness.results.runs.unfinished import CANCELLED, link_unfinished
from harness.runtime.options import RunOptions
from harness.suites.sglang.discovery.discoverer import NAMES_NO_SERVER
from harness.suites.sglang.file_attempt import FileAttempt
from harness.suites.sglang.file_run import python_for_files
from harness.suites.sglang.parts import FilePart
from harness.suites.sglang.policy import FilePolicy
from harness.suites.sglang.registration import NO_MAIN, parse, runs_its_tests
from harness.suites.sglang.stand_in_checks import run_stand_in_checks
from harness.suites.sglang.summary import FileTally
from harness.suites.sglang.tree import SglangTree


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
        self._is_host_unusable = False

    def run(self, units: Sequence[FilePart], record: Run) -> list[FileTally]:
        """Puts their results first in `record`, and saves it after each."""
        results = [_before_its_run(unit) for unit in units]
        failed_before, ids = failed_tests(record), {result.id for result in results}
        record.results = [*results, *(other for other in record.results if other.id not in ids)]
        work = [
            (unit, FileTally(unit.file, result))
            for unit, result in zip(units, results, strict=True)
            if unit.registration.disabled is None
        ]
        python, runnable = "", work
        if not self._options.has_dummy_weights:
            for unit, tally in work:
                self._rule_out_if_too_large(unit, tally.result, record)
            runnable = [(unit, tally) for unit, tally in work if tally.result.incomplete]
            sources = (self._tree.sources[unit.file] for unit, _ in runnable)
            python = python_for_files(sources, self._options, self._say)
        saver = Saver(record, self._options.out)
        saver.save()
        if saver.error:
            raise InputError(f"cannot write to {self._options.out}: {saver.error}")
        failed_file = None  # its other parts still run, so that one failure hides no other
        for unit, tally in runnable:
            if self._is_host_unusable or failed_file not in (None, unit.file):
                continue
            result = tally.result
            try:
                self._judge(unit, tally, python, record)
            except (KeyboardInterrupt, SystemExit):
                saver.save([self._as_cancelled(result, record)])
                raise
            result.flaky |= result.outcome == "passed" and result.id in failed_before
            saver.add(result)
            self._say(f"{result.outcome.upper()}  {result.id}")
            if result.outcome == "failed" and not self._policy.continue_on_error:
                failed_file = unit.file
        for _, tally in work:
            if tally.result.outcome == "not-run":
                tally.result.message = "not run: an earlier file failed"
                tally.result.incomplete = None
        saver.save(results)
        # The summary would count a part that was ruled out and skipped as a pass.
        return [t for _, t in work if t.attempts or t.result.outcome != "skipped"]

    def _as_cancelled(self, result: Result, record: Run) -> Result:
        """With its evidence and leases, but without the verdict of an earlier try."""
        cancelled = pending_result(result.id, result.launch)
        cancelled.attempt, cancelled.engine = result.attempt, result.engine
        cancelled.leases, cancelled.earlier_leases = result.leases, result.earlier_leases
        link_unfinished([cancelled], self._options.out, record.started_at, CANCELLED)
        return cancelled

    def _rule_out_if_too_large(self, unit: FilePart, result: Result, record: Run) -> None:
        """Or its file would download the whole checkpoint before it failed."""
        if reason := unit.why_too_large(self._options):
            # A suite must not turn green because its machine has lost its GPUs.
            is_in_suite = record.selection and record.selection.suite
            result.outcome = "error" if is_in_suite else "skipped"
            result.message = result.details = reason
            result.incomplete = None

    def _judge(self, unit: FilePart, tally: FileTally, python: str, record: Run) -> None:
        result, options = tally.result, self._options
        try:
            if not runs_its_tests(parse(self._tree.sources[unit.file], unit.file)):
                raise InputError(NO_MAIN)
            while not self._attempt(unit, tally, python):
                self._say(f"{result.message}; again in {self._policy.retry_wait_seconds:g} s")
                time.sleep(self._policy.retry_wait_seconds)
        except (InputError, InfrastructureError) as error:
            result.outcome = "failed" if isinstance(error, InputError) else "error"
            result.message = result.details = str(error)
            result.incomplete = None
            result.diagnosis = diagnose_failure(result.message, options.signatures)
            if isinstance(error, GpuBusyError):
                self._options = options.with_brief_wait()
            elif options.has_dummy_weights:  # a config that cannot be fetched spoils no other
                self._is_host_unusable = isinstance(error, HostUnusableError)
            elif isinstance(error, InfrastructureError):
                self._is_host_unusable = True
        if result.outcome != "error":
            rulings = [
                self._quarantine.rule_on(result.id, options.runner.name, launch, result.diagnosis)
                for launch in (None, *(server.id for server in unit.servers))
            ]
            ruling = max(rulings, key=lambda each: (bool(each.excuse), len(each.notes)))
            result.quarantine = ruling.excuse
            result.notes += [*ruling.notes, *self._engine_notes(result)]
        if result.outcome == "failed" and result.diagnosis:
            self._history.compare_with_main(result, record, options.out)
            if result.quarantine:
                result.outcome = "quarantined"

    def _attempt(self, unit: FilePart, tally: FileTally, python: str) -> bool:
        """Whether this attempt is the last."""
        result, why_whole = tally.result, unit.findings.why_none
        result.earlier_leases, result.leases = [*result.earlier_leases, *result.leases], []
        result.servers = []
        if self._options.has_dummy_weights:
            run_stand_in_checks(unit, self._options, self._history, result, self._say)
        else:
            if why_whole not in ("", NAMES_NO_SERVER):
                self._say(f"{unit.file} runs whole: {why_whole}")
            timeout_s = self._policy.timeout_s(unit.registration.est_time)
            FileAttempt(self._tree, unit, self._options, self._say).run(python, timeout_s, result)
        tally.attempts += 1
        result.flaky = tally.attempts > 1
        return not result.diagnosis or not self._policy.retries(result.diagnosis, tally.attempts)

    def _engine_notes(self, result: Result) -> list[str]:
        own = self._tree.root / "python/sglang"
        if result.engine and own.is_dir() and not own.samefile(result.engine.folder):
            return ["it did not test this checkout's SGLang; for that, run `pip install -e python`"]
        return []


def _before_its_run(unit: FilePart) -> Result:
    result = pending_result(unit.id, unit.id)
    if (reason := unit.registration.disabled) is not None:
        result.outcome, result.message = "skipped", f"disabled: {reason}"
        result.incomplete = None
    return result
