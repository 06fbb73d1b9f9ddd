"""Who may run what on the GPUs, and when. Each check returns, or raises the reason to refuse."""

import math
from collections.abc import Iterable
from datetime import datetime, timedelta

from harness.bot.commands import RERUN_FAILED, TAG, TAG_AND_RERUN, SlashCommand
from harness.bot.orders import LABELS, Tier
from harness.bot.payloads import ApiJob, CommitStatus, Pull, Push, WorkflowRun, is_the_bot
from harness.bot.permissions import PERMISSIONS_FILE, Rights
from harness.bot.refusal import RefusalError

APPROVAL = "moe-harness/approval"  # a commit status
GATE_JOB = "gate"

_WORTH_RESTARTING = ("failure", "cancelled", "timed_out", "skipped")


def check_allowed(command: str, rights: Rights, is_author: bool) -> None:
    """Each half of /tag-and-rerun-ci is checked on its own, as the command that it stands for."""
    if command == TAG:
        is_allowed, key = rights.can_tag_run_ci_label, "can_tag_run_ci_label"
    elif command == RERUN_FAILED:
        is_allowed, key = rights.can_rerun_failed_ci or is_author, "can_rerun_failed_ci"
    else:
        is_allowed, key = rights.can_rerun_tests, "cooldown_interval_minutes: 0"
    if not is_allowed:
        others = "the author, " if command == RERUN_FAILED else ""
        raise RefusalError(
            f"`{command}` is for {others}people with write access, and those with `{key}` in "
            f"`{PERMISSIONS_FILE}` on the default branch. Ask one of them."
        )


def check_open(pull: Pull) -> None:
    if pull.state != "open":
        raise RefusalError("This pull request is closed.")


def check_head(pull: Pull, sha: str) -> None:
    if pull.head.sha != sha:
        raise RefusalError(f"The head is now {pull.head.sha}, not {sha}.")


def check_seen(command: SlashCommand, pull: Pull, push: Push | None, written_at: datetime) -> None:
    """The head must be the commit that the commenter saw. GitHub's times are in whole seconds."""
    if command.commit:
        return check_head(pull, command.commit)
    if not push:
        problem = "GitHub does not say when this branch was last pushed to."
    elif push.after != pull.head.sha or push.timestamp >= written_at:
        problem = "The branch was pushed to after your comment was written."
    else:
        return None
    raise RefusalError(f"{problem} Review {pull.head.sha}, then add that hash to the command.")


def labelled_tiers(pull: Pull) -> list[Tier]:
    """`run-ci-extra` counts only beside `run-ci`."""
    names = {label.name for label in pull.labels}
    return [tier for tier, label in LABELS.items() if {label, LABELS["base"]} <= names]


def check_gate(pull: Pull, tier: Tier, statuses: Iterable[CommitStatus]) -> None:
    """A label stays through a push, so it is never enough: `statuses` are those of the head."""
    if pull.draft:
        raise RefusalError("A draft does not run on the GPUs. Mark it as ready for review.")
    command = TAG_AND_RERUN
    if tier == "extra":
        command += " extra"
    how = f"Someone who may tag it can comment `{command}`."
    if tier not in labelled_tiers(pull):
        raise RefusalError(f"This pull request lacks the label `{LABELS[tier]}`. {how}")
    if not _is_green(APPROVAL, statuses):
        raise RefusalError(
            f"Nobody has approved {pull.head.sha}, and each push needs its own approval. {how}"
        )


def has_passed(tier: Tier, statuses: Iterable[CommitStatus]) -> bool:
    return _is_green(status_name(tier), statuses)


def status_name(tier: str) -> str:
    return f"moe-harness/{tier}"


def _is_green(context: str, statuses: Iterable[CommitStatus]) -> bool:
    ours = (s for s in statuses if s.context == context and is_the_bot(s.creator))
    return next((status.state for status in ours), None) == "success"


def check_cooldown(minutes: float, starts: Iterable[datetime], now: datetime) -> None:
    if (last := max(starts, default=None)) and (ready := last + timedelta(minutes=minutes)) > now:
        left = math.ceil((ready - now).total_seconds() / 60)
        raise RefusalError(
            f"The author's cooldown is {minutes:g} minutes, and their last GPU run began at "
            f"{last:%H:%M} UTC. Try again in {left} min, or ask someone who has no cooldown."
        )


def got_past_gate(jobs: Iterable[ApiJob]) -> bool:
    """A run that has yet to reach the gate counts, or two quick commands would both pass."""
    return not any(job.name == GATE_JOB and job.conclusion == "failure" for job in jobs)


def needs_fresh_start(run: WorkflowRun, jobs: Iterable[ApiJob]) -> bool:
    """Whether its failed jobs cannot be restarted, or would only merge the same shards again."""
    if run.status != "completed" or run.conclusion == "success":
        return False
    failed = [job.name for job in jobs if job.conclusion in _WORTH_RESTARTING]
    suites = (name.removesuffix("merge") for name in failed if name.endswith(" / merge"))
    is_only_merge = any(sum(name.startswith(suite) for name in failed) == 1 for suite in suites)
    return is_only_merge or run.conclusion not in _WORTH_RESTARTING


def to_restart(runs: Iterable[WorkflowRun]) -> list[WorkflowRun]:
    """Of each workflow, only the newest run matters."""
    newest = {run.workflow_id: run for run in sorted(runs, key=lambda run: run.id)}
    finished = (run for run in newest.values() if run.status == "completed")
    return [run for run in finished if run.conclusion in _WORTH_RESTARTING]
