"""Alerts, as text."""

from collections.abc import Sequence

from harness.core.change import Change
from harness.core.links import Links
from harness.results.history.trends import Alert, Trends


def describe_trends(trends: Trends) -> str:
    lines = []
    for cause, alerts in by_cause(trends):
        indent = ""
        if cause:
            lines.append(cause)
            indent = "  "
        for alert in alerts:
            lines.append(f"{indent}{alert.kind}  {alert.test} on {alert.series.machine}")
            lines.append(f"{indent}  {explain(alert)}")
            lines += (f"{indent}  {line}" for line in since_last_pass(alert.changes, alert.links))
        lines.append("")
    return "\n".join([*lines, _count(len(trends.alerts))])


def since_last_pass(changes: Sequence[Change], links: Links | None) -> list[str]:
    lines = ["changed since the last pass, the likeliest cause first:"] if changes else []
    lines += (f"  {change}" for change in changes)
    return lines + [f"{label}: {url}" for label, url in (links or Links()).labelled()]


def _count(alerts: int) -> str:
    if alerts == 0:
        return "no alerts"
    if alerts == 1:
        return "1 alert"
    return f"{alerts} alerts"


def by_cause(trends: Trends) -> list[tuple[str, list[Alert]]]:
    """Alerts with one fingerprint under one heading, then the others under none."""
    groups = [
        (f"{g.category}, fingerprint {g.fingerprint}", [trends.alerts[n] for n in g.alerts])
        for g in trends.groups
    ]
    if others := [alert for alert in trends.alerts if not alert.fingerprint]:
        groups.append(("", others))
    return groups


def explain(alert: Alert) -> str:
    if alert.passes_on:
        return f"{alert.message}; passes on {', '.join(alert.passes_on)}"
    return alert.message
