"""Alerts, as text."""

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
        lines.append("")
    return "\n".join([*lines, _count(len(trends.alerts))])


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
