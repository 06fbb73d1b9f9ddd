"""Which issues to open, update and close, so that they mirror the history's alerts."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple

from msgspec.structs import replace

from harness.bot.markers import marked, marker
from harness.bot.payloads import Issue
from harness.bot.refusal import quoted
from harness.results.history.records import Series
from harness.results.history.trends import Alert
from harness.results.report.alerts import explain
from harness.results.report.markup import linked
from harness.results.runs.visible import visible

LABEL = "nightly-alert"
MAX_TITLE = 256
OUTAGE_TESTS = 4

_STANDING, _ENDED = "standing", "ended"


class IssueChange(NamedTuple):
    action: Literal["open", "update", "close"]
    number: int  # 0 for a new issue
    title: str
    body: str


def key_of(series: Series, metric: str | None) -> str:
    """Without the kind: a failing test that turns flaky, or stops running, has not recovered."""
    return sha256(json.dumps([*series, metric]).encode()).hexdigest()[:16]


def whole_machine(series: Series) -> Series:
    return series._replace(test="many tests")


def plan_changes(
    alerts: Iterable[Alert], healthy: Collection[str], issues: Iterable[Issue]
) -> Iterator[IssueChange]:
    """Only a key in `healthy` closes its issue, so that losing the history closes none."""
    standing: dict[str, list[Alert]] = defaultdict(list)
    for alert in alerts:
        if alert.direction != "better":
            standing[key_of(alert.series, alert.metric)].append(alert)
    healthy = set(healthy) - standing.keys()
    standing = _outages_joined(standing)
    tracked = set()
    for issue in issues:
        (key, *state), text = next(iter(marked("alert", issue.body or "")), ([""], ""))
        if state != [_STANDING]:
            continue
        tracked.add(key)
        if key in standing:
            title, body = _describe(key, standing[key])
            if issue.state == "open" and body != issue.body:  # else a person has muted it
                yield IssueChange("update", issue.number, title, body)
        elif key in healthy:
            body = f"{marker('alert', key, _ENDED)}\n**This alert has ended.**\n\n{text}"
            yield IssueChange("close", issue.number, issue.title, body)
    for key, its_alerts in standing.items():
        if key not in tracked:
            yield IssueChange("open", 0, *_describe(key, its_alerts))


def _outages_joined(standing: dict[str, list[Alert]]) -> dict[str, list[Alert]]:
    """Many tests without a verdict on one machine have one cause, and get one issue."""
    silent: dict[Series, list[str]] = defaultdict(list)
    for key, (alert, *_) in standing.items():
        if not alert.fingerprint and alert.kind in ("not-run", "never-passed"):
            silent[whole_machine(alert.series)].append(key)
    joined = dict(standing)
    for machine, keys in silent.items():
        if len(keys) >= OUTAGE_TESTS:
            first, *_ = (joined.pop(key)[0] for key in keys)
            message = f"{len(keys)} have no verdict. Of {first.test}: {first.message}"
            outage = replace(first, test=machine.test, message=message, passes_on=[])
            joined[key_of(machine, None)] = [outage]
    return joined


def _describe(key: str, alerts: Sequence[Alert]) -> tuple[str, str]:
    """A metric may have stepped several times."""
    last = alerts[-1]
    what: str = last.kind
    if last.metric:
        what = f"{last.metric} shifted"
    title = " ".join(visible(f"{what} on {last.series.machine}: {last.test}").split())
    lines = [marker("alert", key, _STANDING)]
    lines += [f"{quoted(last.test, 500)} on {quoted(last.series.machine)}", ""]
    for alert in alerts:
        lines.append(f"- **{alert.kind}:** {quoted(explain(alert), 500)}")
        if alert.category:
            lines.append(
                f"- Cause: {quoted(alert.category)}, fingerprint {quoted(alert.fingerprint or '')}"
            )
        if alert.last_good_commit and alert.last_good_commit != alert.first_commit:
            lines.append(f"- Commits: {quoted(f'{alert.last_good_commit}..{alert.first_commit}')}")
        if alert.changes:
            lines.append("- Changed since the last pass, the likeliest cause first:")
            lines += (f"  - {quoted(str(change), 300)}" for change in alert.changes)
        if links := linked(alert.links):
            lines.append(f"- See: {links}")
    lines += ["", "The nightly rewrites this text, and closes the issue when the alert ends."]
    return title[:MAX_TITLE], "\n".join(lines)
