"""The report for an Actions step summary."""

from collections.abc import Iterator

from harness.core.links import is_url
from harness.core.tables import format_metric
from harness.results.cost.savings import Saving
from harness.results.report import cost, plan_errors
from harness.results.report.alerts import by_cause, explain
from harness.results.report.digest import Digest, Incident
from harness.results.report.markup import code, fenced, linked, prose, table
from harness.results.runs.visible import visible

MAX_BYTES = 900_000  # GitHub drops a summary of over 1 MiB
MAX_DETAILS = 4000


def render_markdown(digest: Digest) -> str:
    kept, size = [], 0
    for block in map(visible, _blocks(digest)):
        if (size := size + len(block.encode()) + 2) > MAX_BYTES:
            kept.append("The rest is too long for a summary; the HTML report has more.")
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def _blocks(digest: Digest) -> Iterator[str]:
    yield f"## moe-harness: {digest.tally}"
    if digest.trends and digest.trends.alerts:
        yield "### Alerts"
        rows = (
            [
                alert.kind,
                code(alert.test),
                code(alert.series.machine),
                prose(explain(alert)),
                prose(cause),
                "<br>".join(code(str(change)) for change in alert.changes),
                linked(alert.links),
            ]
            for cause, alerts in by_cause(digest.trends)
            for alert in alerts
        )
        headings = ["Alert", "Test", "Runner", "What happened", "Cause", "What changed", "Links"]
        yield table(headings, rows)
    if current := [incident for incident in digest.incidents if incident.is_current]:
        yield "### Failures"
        yield from map(_incident, current)
    if mended := list(_mended_last_night(digest)):
        yield "### Mended"
        yield table(["Test", "Runner", "Cause", "Nights", "End"], mended)
    if digest.cost:
        yield from _cost(digest.cost, digest)
    if digest.plan_errors:
        yield from _plan_errors(digest)
    if digest.metrics:
        rows = (
            [
                code(m.series.test),
                code(m.series.machine),
                code(m.name),
                format_metric(m.rows[-1][2]),
            ]
            for m in digest.metrics
        )
        metrics = table(["Test", "Runner", "Metric", "Latest"], rows)
        yield f"<details><summary>Metrics</summary>\n\n{metrics}\n\n</details>"


def _cost(night: cost.Cost, digest: Digest) -> Iterator[str]:
    yield f"### {digest.cost_heading}"
    yield night.summary
    unit = night.account.unit
    if night.savings:
        yield table(
            [f"Saving, in {unit}", "Runner", "Launches", "Why"], map(_saving, night.savings)
        )
    rows = [["**All**", "", *night.totals], ["Share", "", *night.shares]]
    rows += ([code(launch), code(machine), *cells] for launch, machine, cells in night.rows())
    by_launch = table(["Launch", "Runner", *cost.HEADINGS], rows)
    yield f"<details><summary>By launch and phase, in {unit}</summary>\n\n{by_launch}\n\n</details>"


def _saving(saving: Saving) -> list[str]:
    launches = list(map(code, saving.launches[: cost.MAX_NAMED_LAUNCHES]))
    if more := len(saving.launches) - len(launches):
        launches.append(f"and {more} more")
    return [cost.figure(saving.hours), code(saving.machine), "<br>".join(launches), saving.advice]


def _plan_errors(digest: Digest) -> Iterator[str]:
    yield "### Planned and measured memory"
    yield plan_errors.tally(digest.plan_errors)
    rows = [
        [code(error.stored.series.test), code(error.stored.series.machine), *error.cells]
        for error in digest.plan_errors
        if error.misses
    ]
    if rows:
        yield table(["Launch", "Runner", *plan_errors.HEADINGS], rows)
        yield plan_errors.LEGEND


def _mended_last_night(digest: Digest) -> Iterator[list[str]]:
    for incident in digest.incidents:
        if (end := incident.recovery) and end.day == digest.days[-1] and not incident.is_current:
            where = [", ".join(map(code, incident.tests)), code(incident.series.machine)]
            yield [
                *where,
                prose(incident.failure.category),
                str(len(incident.days)),
                prose(end.text),
            ]


def _incident(incident: Incident) -> str:
    failure = incident.failure
    details = failure.details or failure.message
    if len(details) > MAX_DETAILS:
        details = f"...{details[-MAX_DETAILS:]}"
    blocks = [
        f"#### {prose(failure.category)} on {code(incident.series.machine)}",
        "\n".join(f"- {code(test)}" for test in incident.tests),
        fenced(details),
        *map(prose, failure.notes),
    ]
    if failure.changes:
        blocks.append("Changed since the last pass, the likeliest cause first:")
        blocks.append("\n".join(f"- {code(change)}" for change in failure.changes))
    links = [linked(failure.links)]
    if incident.url and is_url(incident.url) and incident.url != failure.links.first_red:
        links.insert(0, f"[its latest run]({incident.url})")
    if any(links):
        blocks.append(f"See {', '.join(filter(None, links))}.")
    if failure.commands:
        blocks.append(fenced("\n".join(failure.commands)))
    return "\n\n".join(blocks)
