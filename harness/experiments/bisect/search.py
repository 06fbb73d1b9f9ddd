"""Confirm both ends, then let git search between them."""

import sys
from pathlib import Path

import msgspec

from harness.core.errors import InfrastructureError, InputError
from harness.core.files import near
from harness.core.progress import ProgressFn
from harness.experiments.bisect import ends
from harness.experiments.bisect.checkout import Checkout
from harness.experiments.bisect.step import ERROR_PREFIX, VERDICT_PREFIX
from harness.experiments.bisect.trial import JOB_VARIABLE, METRIC_REPEATS, BisectJob, observe
from harness.experiments.bisect.verdict import CommitVerdict, Observation, Target
from harness.runtime.host.command import run_command

STEP_MODULE = "harness.experiments.bisect.step"


class BisectOutcome(msgspec.Struct, kw_only=True):
    first_bad_commit: str | None = None
    candidates: list[str] = []  # several, when skipped commits hide which it is
    fingerprint: str | None = None
    metric: str | None = None
    steps: list[CommitVerdict] = []
    notes: list[str] = []


class Search:
    def __init__(self, job: BisectJob, say: ProgressFn) -> None:
        self._job, self._say, self._checkout = job, say, Checkout(Path(job.repo))
        self._outcome = BisectOutcome(metric=job.metric)
        self._errors: list[str] = []

    def run(self, fingerprint: str | None = None) -> BisectOutcome:
        job, checkout, outcome = self._job, self._checkout, self._outcome
        if job.good == job.bad or not checkout.is_ancestor(job.good, job.bad):
            raise InputError(f"--good {job.good[:10]} is not an ancestor of --bad {job.bad[:10]}")
        displaced = set(job.displaced.glob("*"))
        with checkout.bisecting(job.good, job.bad, job.displaced):
            target = self._find_target(fingerprint)
            checkout.git("bisect", "bad", job.bad)
            checkout.git("bisect", "good", job.good)
            if len(checkout.candidates()) > 1:
                self._let_git_search(target)
            outcome.candidates = checkout.candidates()
        if set(job.displaced.glob("*")) != displaced:
            outcome.notes.append(f"files that changed in the checkout are in {near(job.displaced)}")
        if len(outcome.candidates) == 1:
            outcome.first_bad_commit = outcome.candidates[0]
        return outcome

    def _find_target(self, fingerprint: str | None) -> Target:
        if metric := self._job.metric:
            return self._find_shift(metric)
        bad = self._runs_at(self._job.bad)
        has_only_passed = all(run.passed and not run.fingerprints for run in bad)
        if self._job.is_solo and has_only_passed and not fingerprint:
            return self._find_solo_regression(bad)
        return self._find_failure(bad, fingerprint)

    def _find_solo_regression(self, bad: ends.Runs) -> Target:
        """The good end stands for main's history."""
        job = self._job
        good = self._runs_at(job.good)
        job.metric = self._outcome.metric = metric = ends.solo_regression(good, bad)
        self._say(f"{metric} is worse at --bad")
        if ends.is_step_time(metric) and job.repeat < METRIC_REPEATS:
            job.repeat = METRIC_REPEATS
            return self._find_shift(metric)
        return self._shift_in(metric, good, bad)

    def _find_failure(self, bad: ends.Runs, fingerprint: str | None) -> Target:
        job = self._job
        target = ends.failure_at(bad, fingerprint)
        self._outcome.fingerprint = target.fingerprint
        self._outcome.notes += ends.warn_if_flaky(target, bad)
        failing = (run for run in bad if target.fingerprint in run.fingerprints.values())
        self._note(target.judge(job.bad, failing))
        good = self._runs_at(job.good)
        target.tests.intersection_update(*(run.passed for run in good))
        self._note(verdict := target.judge(job.good, good))
        if verdict.verdict != "good":
            raise InputError(f"--good is not good: {verdict.reason}")
        return target

    def _find_shift(self, metric: str) -> Target:
        ends.values_at("--bad", bad := self._runs_at(self._job.bad), metric)  # to stop early
        return self._shift_in(metric, self._runs_at(self._job.good), bad)

    def _shift_in(self, metric: str, good: ends.Runs, bad: ends.Runs) -> Target:
        job = self._job
        before, after = ends.values_at("--good", good, metric), ends.values_at("--bad", bad, metric)
        target = ends.shift_between(metric, before, after)
        self._note(target.judge(job.bad, bad))
        self._note(target.judge(job.good, good))
        return target

    def _runs_at(self, commit: str) -> list[Observation]:
        self._say(f"trying {self._checkout.describe(commit)}")
        self._checkout.git("checkout", "--quiet", "--detach", commit)
        runs = list(observe(self._job, commit))
        self._checkout.undo_changes(self._job.good, self._job.bad, self._job.displaced)
        return runs

    def _let_git_search(self, target: Target) -> None:
        job, log = self._job, self._job.new_folder("search") / "git-bisect.log"
        # -P, or a folder in the engine's checkout could stand in for one of our imports.
        argv = ["git", "bisect", "run", sys.executable, "-P", "-m", STEP_MODULE]
        env = {JOB_VARIABLE: msgspec.json.encode((job, target)).decode()}
        code = run_command(argv, job.repo, log, env=env, on_line=self._read)
        skipped = {step.commit for step in self._outcome.steps if step.verdict == "skip"}
        if code and len(set(self._checkout.candidates()) - skipped) > 1:
            if self._errors:
                raise InfrastructureError(self._errors[-1])
            raise InfrastructureError(f"git bisect failed; see {near(log)}")

    def _read(self, line: str) -> None:
        if line.startswith(VERDICT_PREFIX):
            self._note(msgspec.json.decode(line.removeprefix(VERDICT_PREFIX), type=CommitVerdict))
        elif line.startswith(ERROR_PREFIX):
            self._errors.append(line.removeprefix(ERROR_PREFIX))

    def _note(self, verdict: CommitVerdict) -> None:
        self._outcome.steps.append(verdict)
        self._say(
            f"{verdict.verdict:4}  {self._checkout.describe(verdict.commit)}: {verdict.reason}"
        )
