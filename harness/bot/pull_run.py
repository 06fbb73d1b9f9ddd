"""The privileged jobs before and after a pull request's tests. They run none of its code."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from harness.bot import policy, summary
from harness.bot.job import ActionsJob, read_event
from harness.bot.markers import marker
from harness.bot.orders import DispatchEvent, Order, RerunOrder, TierOrder
from harness.bot.refusal import RefusalError
from harness.bot.selection import Listing, Target, choose_targets
from harness.bot.slash import reply
from harness.core.errors import InputError
from harness.core.files import convert, read_json, read_record
from harness.core.records import Run

MAX_LISTING_MIB = 16

_GOOD_ENDS = (None, "success", "skipped")  # None: the job that is asking


class PullRun:
    def __init__(self, job: ActionsJob) -> None:
        self._job, self._github = job, job.github
        self._event = read_event(DispatchEvent, "workflow_dispatch")
        inputs = {name: value for name, value in self._event.inputs.items() if value}
        read = partial(convert, inputs, source="the workflow's inputs")
        self._order: Order
        if "tier" in inputs:
            self._order = read(TierOrder)
        else:
            self._order = read(RerunOrder)
        self._key, self._name = self._order.section
        self._number = int(self._order.pull)

    def pass_gate(self) -> str:
        """Asks GitHub afresh: a run may have waited, or have been started or repeated by hand."""
        order, branch = self._order, self._event.repository.default_branch
        if self._event.ref not in (branch, f"refs/heads/{branch}"):
            raise RefusalError(f"This workflow runs only from {branch}.")
        pull = self._github.pull(self._number)
        try:
            policy.check_open(pull)
            policy.check_head(pull, order.sha)
            if isinstance(order, TierOrder):
                policy.check_gate(pull, order.tier, self._github.statuses(order.sha))
        except RefusalError as refusal:  # the command has had its thumbs-up by now
            if not self._github.own_comment(self._number, mark := marker("gate", self._job.run_id)):
                text = f"[{self._name}]({self._job.run_url}) did not start. {refusal}"
                self._github.add_comment(self._number, mark, text)
            raise
        self._publish("pending", "running", f"### [{self._name}]({self._job.run_url})\n\nRunning.")
        return f"{order.sha} may run"

    def choose(self, listing_file: Path, runners: Collection[str]) -> list[Target]:
        if not isinstance(order := self._order, RerunOrder):
            raise InputError(f"only {RerunOrder.workflow} chooses tests")
        listing = convert(read_json(listing_file, MAX_LISTING_MIB), Listing, listing_file)
        try:
            return choose_targets(order, listing, runners)
        except RefusalError as refusal:
            reply(self._github, self._number, int(order.comment), str(refusal), order.tests)
            raise

    def report(self, folder: Path) -> summary.Findings:
        runs, unreadable = [], []
        for file in sorted(folder.rglob("results.json")):
            try:
                runs.append(read_record(file, Run))
            except (InputError, RecursionError) as error:
                unreadable.append(str(error).removeprefix(f"{folder}/"))
        jobs = self._job.runs.jobs(self._job.run_id)
        failed = [job for job in jobs if job.conclusion not in _GOOD_ENDS]
        findings = summary.Findings(runs, unreadable, failed)
        text = summary.describe_findings(self._name, self._job.run_url, findings)
        self._publish("success" if findings.has_passed else "failure", findings.tally, text)
        return findings

    def _publish(self, state: str, tally: str, text: str) -> None:
        github, sha = self._github, self._order.sha
        if isinstance(self._order, TierOrder):  # a few tests passing says nothing of the rest
            github.set_status(sha, policy.status_name(self._key), state, tally, self._job.run_url)
        old = github.own_comment(self._number, summary.MARKER)
        section, head = summary.Section(self._key, sha, text), github.pull(self._number).head.sha
        if not (new := summary.with_section(old.body if old else "", section, head)):
            return
        if old:
            github.edit_comment(old.id, summary.MARKER, new)
        else:
            github.add_comment(self._number, summary.MARKER, new)
