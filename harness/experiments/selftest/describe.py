import textwrap
from pathlib import Path

from harness.core.files import near
from harness.core.tables import table
from harness.experiments.selftest.record import SelftestRecord, Step

SUMMARY_WIDTH = 52


def describe_selftest(record: SelftestRecord) -> str:
    parts = [f"{step.name}\n{textwrap.indent(step.details, '  ')}" for step in record.failures]
    parts.append(table(("step", "result", "time", "what was seen"), map(_row, record.steps)))
    failed = ", ".join(step.name for step in record.failures)
    verdict = f"failed at: {failed}" if failed else "passed"
    lines = [
        f"engine: {record.engine}",
        f"archive: {near(Path(record.archive))}",
        f"selftest on {record.runner}, in {record.seconds:.0f} s, {verdict}",
    ]
    return "\n\n".join([*parts, "\n".join(lines)])


def _row(step: Step) -> list[str]:
    seconds = ""
    if step.seconds is not None:
        seconds = f"{step.seconds:.0f} s"
    summary = textwrap.shorten(step.summary, SUMMARY_WIDTH, placeholder=" ...")
    return [step.name, step.outcome.replace("-", " "), seconds, summary]
