"""Carry out one command."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import cached_property

from harness.bot import commands, policy
from harness.bot.job import ActionsJob
from harness.bot.named_files import find_tests
from harness.bot.orders import LABELS, Order, RerunOrder, TierOrder, as_inputs
from harness.bot.payloads import Comment, Label, Pull, Push, WorkflowRun
from harness.bot.permissions import (
    MAX_COOLDOWN_MINUTES,
    PERMISSIONS_FILE,
    WRITER,
    Permissions,
    Rights,
)
from harness.bot.refusal import RefusalError

# An older run is started afresh. Restarting needs its artifacts, and a list that reaches it.
RESTARTABLE_FOR = timedelta(days=3)


class CommandRequest:
    """`pull` is read once, so every step is about the commit that was checked."""

    def __init__(
        self, job: ActionsJob, comment: Comment, pull: Pull, command: commands.SlashCommand
    ) -> None:
        self._github, self._runs = job.github, job.runs
        self._comment, self._pull, self._command = comment, pull, command
        self._login = comment.user.login if comment.user else ""

    def carry_out(self) -> list[str]:
        """Returns the reason for each part that was refused."""
        pull, name, rights = self._pull, self._command.name, self._rights_of(self._login)
        policy.check_open(pull)
        parts = [name]
        if name == commands.TAG_AND_RERUN:
            parts = [commands.TAG, commands.RERUN_FAILED]
        steps: dict[str, Callable[[], None]] = {
            commands.TAG: self._tag,
            commands.RERUN_FAILED: self._rerun_failed,
            commands.RERUN_TEST: self._rerun_tests,
            commands.RERUN_GROUP: self._rerun_tests,
        }
        refusals = []
        for part in parts:
            try:
                policy.check_allowed(part, rights, is_author=self._login == pull.user.login)
                policy.check_seen(self._command, pull, self._last_push, self._comment.created_at)
                steps[part]()
            except RefusalError as refusal:
                refusals.append(str(refusal))
        if len(refusals) < len(parts):
            self._github.react(self._comment.id, "+1")
        return list(dict.fromkeys(refusals))

    def _tag(self) -> None:
        pull = self._pull
        labels = [LABELS["base"]]
        if self._command.extra:
            labels.append(LABELS["extra"])
        note = f"{self._login} let this commit onto the GPUs"
        self._github.add_labels(pull.number, labels)
        self._github.set_status(
            pull.head.sha, policy.APPROVAL, "success", note, self._comment.html_url
        )
        pull.labels += map(Label, labels)

    def _rerun_failed(self) -> None:
        pull, sha = self._pull, self._pull.head.sha
        policy.check_gate(pull, "base", statuses := list(self._github.statuses(sha)))
        oldest = self._comment.created_at - RESTARTABLE_FOR
        fresh, failed = [], []
        for tier in policy.labelled_tiers(pull):
            order = TierOrder(tier, str(pull.number), sha, pull.user.login)
            runs = (run for run in self._recent_gpu_runs if run.display_title == order.title)
            last = next((run for run in runs if run.created_at >= oldest), None)
            if not last:
                if not policy.has_passed(tier, statuses):
                    fresh.append(order)
            elif policy.needs_fresh_start(last, self._runs.jobs(last.id)):
                fresh.append(order)
            else:
                failed += policy.to_restart([last])
        if fresh or failed:
            self._check_cooldown()
        failed += policy.to_restart(self._runs.of_commit(sha))
        if not fresh and not failed:
            raise RefusalError(f"Nothing to rerun: every run of {sha} has passed or is under way.")
        for order in fresh:
            self._dispatch(order)
        for run in failed:
            self._runs.restart(run)

    def _rerun_tests(self) -> None:
        """The command is its own approval, of these tests at this commit."""
        command, pull = self._command, self._pull
        files = self._github.files_at(pull.head.sha)
        tests = find_tests(command.specs, files, are_folders=command.name == commands.RERUN_GROUP)
        origin = str(pull.number), pull.head.sha, str(self._comment.id)
        self._dispatch(RerunOrder(*origin, " ".join(tests), **command.options))

    def _dispatch(self, order: Order) -> None:
        branch, since = self._github.default_branch, self._comment.created_at
        self._runs.dispatch(order.workflow, branch, as_inputs(order), order.title, since)

    def _check_cooldown(self) -> None:
        """Runs are charged to the author, whoever asks for them."""
        if not self._rights_of(self._login).can_rerun_tests:
            author = self._pull.user.login
            if minutes := self._rights_of(author).cooldown_minutes:
                now = self._comment.created_at
                starts = self._starts_by(author, since=now - timedelta(minutes=minutes))
                policy.check_cooldown(minutes, starts, now)

    def _starts_by(self, author: str, since: datetime) -> Iterator[datetime]:
        for run in self._recent_gpu_runs:
            order = TierOrder.from_title(run.display_title)
            if not order or order.author != author or run.started_at <= since:
                continue
            if policy.got_past_gate(self._runs.jobs(run.id)):
                yield run.started_at

    def _rights_of(self, login: str) -> Rights:
        if self._github.can_write(login):
            return WRITER
        return self._permissions.of(login)

    @cached_property
    def _permissions(self) -> Permissions:
        content = self._github.file_on_default_branch(PERMISSIONS_FILE)
        return Permissions(b"{}" if content is None else content, PERMISSIONS_FILE)

    @cached_property
    def _last_push(self) -> Push | None:
        return self._github.last_push(self._pull.head)

    @cached_property
    def _recent_gpu_runs(self) -> list[WorkflowRun]:
        """Runs are listed by their first start, and a cooldown counts from their last."""
        since = self._comment.created_at - RESTARTABLE_FOR - timedelta(minutes=MAX_COOLDOWN_MINUTES)
        return list(self._runs.trusted(TierOrder.workflow, self._github.default_branch, since))
