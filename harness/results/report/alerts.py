"""Alerts, as text."""

from harness.results.history.trends import Alert, Trends


def describe_trends(trends: Trends) -> str:
    lines = []
    for cause, alerts in by_cause(trends):
        lines += [cause] if cause else []
        indent = "  " if cause else ""
        for alert in alerts:
            lines += [f"{indent}{alert.kind}  {alert.test} on {alert.series.machine}"]
            lines += [f"{indent}  {explain(alert)}"]
        lines += [""]
    count = len(trends.alerts)
    return "\n".join([*lines, f"{count or 'no'} alert{'' if count == 1 else 's'}"])


def by_cause(trends: Trends) -> list[tuple[str, list[Alert]]]:
    """Alerts with one fingerprint under one heading, then the others under none."""
    groups = [
        (f"{g.category}, fingerprint {g.fingerprint}", [trends.alerts[n] for n in g.alerts])
        for g in trends.groups
    ]
    others = [alert for alert in trends.alerts if not alert.fingerprint]
    return [*groups, ("", others)] if others else groups


def explain(alert: Alert) -> str:
    return alert.message + (f"; passes on {', '.join(alert.passes_on)}" if alert.passes_on else "")
