"""The HTML report: one file, with no script and nothing to fetch."""

import jinja2

from harness.core.links import is_url
from harness.core.tables import format_metric
from harness.results.history.records import Status, day_of, short
from harness.results.report import alerts, cost, plan_errors, plots
from harness.results.report.digest import Digest
from harness.results.runs.visible import visible

# So that a browser opens the page quickly. Failures come first, and the page says what it left out.
LIMITS = {"rows": 2000, "incidents": 300, "plots": 500, "values": 2000, "alerts": 500}


def render_page(digest: Digest) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.results.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"day": day_of, "short": short, "metric": format_metric}
    environment.tests["url"] = is_url
    page = environment.get_template("page.html").render(
        digest=digest,
        plotted=[metric for metric in digest.metrics if len(metric.rows) > 1],
        single=[metric for metric in digest.metrics if len(metric.rows) == 1],
        statuses={status: status.name.lower() for status in Status},
        limits=LIMITS,
        alerts=alerts,
        cost=cost,
        plan_errors=plan_errors,
        plots=plots,
    )
    return visible(page)
