"""The one comment that holds a pull request's results: a section for each run of one commit.

The results were written by the pull request's own code, so all their text is quoted.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import astuple

from harness.bot.markers import marked, marker
from harness.bot.payloads import ApiJob
from harness.bot.refusal import quoted
from harness.core.links import Links
from harness.core.records import FAILURES, Result, Run
from harness.results.changes.ranking import LIKELIEST
from harness.results.report.markup import linked, table

MARKER = marker("results")
# GitHub takes 65,536 characters in a comment.
MAX_COMMENT = 60_000
MAX_TABLE = 18_000
MAX_LISTED = 10

_OWN_PAGE = r"/(actions/runs/\d+(/attempts/\d+)?|compare/[0-9a-f]+\.\.\.[0-9a-f]+)"


class Section(NamedTuple):
    key: str
    sha: str
    text: str


class Findings(NamedTuple):
    runs: Sequence[Run]
    unreadable: Sequence[str]
    failed_jobs: Sequence[ApiJob]  # from GitHub, so a test cannot hide them

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(result.outcome for run in self.runs for result in run.results)

    @property
    def has_passed(self) -> bool:
        outcomes = self.outcomes.keys()
        is_whole = not (self.unreadable or self.failed_jobs or outcomes & {"error", "not-run"})
        return is_whole and "failed" not in outcomes and bool(outcomes - {"skipped"})

    @property
    def tally(self) -> str:
        counts = sorted(self.outcomes.items())
        return ", ".join(f"{count} {outcome}" for outcome, count in counts) or "no results"


def with_section(comment: str, new: Section, head: str) -> str | None:
    """The comment's next text. None if `new` is about an old commit and the comment is not."""
    sections = [Section(w[0], w[-1], text) for w, text in marked("section", comment)]
    if new.sha != head and any(section.sha != new.sha for section in sections):
        return None
    by_key = {section.key: section for section in sections if section.sha == new.sha}
    by_key[new.key] = new
    while len(text := _joined(new.sha, list(by_key.values()))) > MAX_COMMENT:
        others = (key for key in by_key if key != new.key)
        del by_key[min(others, key=lambda key: not key.startswith("rerun"))]  # the oldest rerun
    return text


def describe_findings(name: str, url: str, findings: Findings) -> str:
    verdict = "Passed" if findings.has_passed else "Failed"
    blocks = [f"### [{name}]({url})", f"**{verdict}:** {findings.tally}."]
    failures = [(run, r) for run in findings.runs for r in run.results if r.outcome in FAILURES]
    failures.sort(key=lambda failure: failure[1].outcome == "quarantined")
    if rows := list(_rows_that_fit(failures, url.partition("/actions/runs/")[0])):
        blocks.append(table(["Test", "Runner", "Cause", "On main"], rows))
    if left_out := len(failures) - len(rows):
        blocks.append(f"And {left_out} more, in the run's summary.")
    if jobs := findings.failed_jobs[:MAX_LISTED]:
        links = (f"[{quoted(job.name, 80)}]({job.html_url or url})" for job in jobs)
        blocks.append(f"Jobs that did not succeed: {', '.join(links)}.")
    blocks += (f"Unreadable: {quoted(problem)}" for problem in findings.unreadable[:MAX_LISTED])
    return "\n\n".join(blocks)


def _rows_that_fit(failures: Sequence[tuple[Run, Result]], repository: str) -> Iterator[list[str]]:
    size = 0
    for run, result in failures:
        runner = f"{run.runner} (solo)" if run.mode == "solo" else run.runner
        row = [quoted(result.id), quoted(runner, 40), _cause(result), _on_main(result, repository)]
        if (size := size + len(table(row, []))) > MAX_TABLE:
            return
        yield row


def _on_main(result: Result, repository: str) -> str:
    if not result.status_on_main:
        return "not known"
    lines = [quoted(result.status_on_main)]
    lines += (f"changed: {quoted(str(change))}" for change in result.changes[:LIKELIEST])
    # The pull request must not make the bot link to a page of its own choosing.
    own = re.compile(re.escape(repository) + _OWN_PAGE, re.ASCII)
    urls = astuple(result.links or Links())
    lines.append(linked(Links(*(url if own.fullmatch(url or "") else None for url in urls))))
    return "<br>".join(filter(None, lines))


def _cause(result: Result) -> str:
    note = {"error": "machine error: ", "quarantined": "quarantined: "}.get(result.outcome, "")
    if not (found := result.diagnosis):
        return note + quoted(result.message or "no message")
    cause = quoted(found.category, 40)
    if found.rank_label:
        cause += f" on {quoted(found.rank_label, 40)}"
    cause += f": {quoted(found.summary)}"
    if found.proposal:
        cause += f"; try the fraction {quoted(str(found.proposal), 80)}"
    return note + cause


def _joined(sha: str, sections: Sequence[Section]) -> str:
    blocks = (f"{marker('section', key, sha)}\n{text}" for key, _, text in sections)
    return "\n\n".join([f"## GPU tests of {sha}", *blocks])
