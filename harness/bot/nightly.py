"""The issues that the history's alerts lead to."""

import time
from collections.abc import Iterator
from pathlib import Path

from harness.bot.alert_issues import LABEL, IssueChange, key_of, plan_changes, whole_machine
from harness.bot.job import ActionsJob
from harness.bot.markers import marker
from harness.results.history.patterns import Record
from harness.results.history.shifts import MIN_RUNS
from harness.results.history.store import History, open_history
from harness.results.history.trends import find_trends

# GitHub asks for a pause between writes, and limits how many issues an hour may bring.
PAUSE_S = 1
MAX_NEW_ISSUES = 30


def sync_issues(job: ActionsJob, db: Path, is_dry_run: bool) -> Iterator[str]:
    """Yields a line about each change."""
    with open_history(db) as history:
        alerts, healthy = find_trends(history).alerts, set(_not_failing(history))
    opened = 0
    for change in list(plan_changes(alerts, healthy, job.github.own_issues(LABEL))):
        opened += change.action == "open"
        if change.action == "open" and opened > MAX_NEW_ISSUES:
            yield f"left for the next night: {change.title}"
            continue
        if not is_dry_run:
            _apply(job, change)
            time.sleep(PAUSE_S)
        if change.number:
            yield f"{change.action} #{change.number}: {change.title}"
        else:
            yield f"{change.action}: {change.title}"


def _not_failing(history: History) -> Iterator[str]:
    for series in history.all_series():
        if not Record.of(history.verdicts(series)).streak:
            yield from (key_of(series, None), key_of(whole_machine(series), None))
    enough = 2 * MIN_RUNS  # to have shown a shift
    for series, name in history.metric_names():
        if len(history.measurements(series, name, enough)) == enough:
            yield key_of(series, name)


def _apply(job: ActionsJob, change: IssueChange) -> None:
    github, (action, number, title, body) = job.github, change
    if action == "open":
        github.open_issue(title, body, LABEL)
    elif action == "update":
        github.edit_issue(number, {"title": title, "body": body})
    else:
        # The edit is last, so that the next night finishes what an error cuts short.
        if not github.own_comment(number, mark := marker("ended")):
            github.add_comment(number, mark, f"The alert has ended, as of {job.run_url}.")
        github.edit_issue(number, {"body": body, "state": "closed", "state_reason": "completed"})
