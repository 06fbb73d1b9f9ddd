"""Made-up nights, as JUnit files and as entries."""

from xml.sax.saxutils import escape, quoteattr

from harness.results.history.records import (
    Point,
    Series,
    Status,
    StoredFailure,
    StoredResult,
    parse_time,
)
from harness.results.history.store import open_history

DAY_S = 86400
REPOSITORY = "https://github.com/o/r"
FIRST_NIGHT = parse_time("2026-04-08")
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 6.38 GiB."
HOSTILE = '</pre></title>"><script>x</script><img src=x> ``` | *b* [l](u) &amp; @me #1'
_STATUSES = {
    ".": Status.PASSED,
    "~": Status.PASSED,
    "F": Status.FAILED,
    "s": Status.SKIPPED,
    "E": Status.ERROR,
}


def junit(path, failure=None, name="test_a", **properties):
    facts = "".join(
        f"<property name={quoteattr(k)} value={quoteattr(str(v))}/>" for k, v in properties.items()
    )
    verdict = (
        f"<failure message={quoteattr(failure)}>{escape(failure)}</failure>" if failure else ""
    )
    path.write_text(
        f'<testsuite><testcase classname="tests.test_x" name={quoteattr(name)}>'
        f"<properties>{facts}</properties>{verdict}</testcase></testsuite>"
    )
    return path


def nights(story, test="t", runner="b200", mode="real", fingerprint="f1", commit=None, **metrics):
    """One letter a night: . passed, ~ after a retry, F failed, s skipped, E error, space absent."""
    for night, letter in enumerate(story):
        if letter != " ":
            failure = StoredFailure(category="gpu-oom", message=OOM) if letter == "F" else None
            point = Point(
                FIRST_NIGHT + night * DAY_S,
                commit or f"c{night}",
                _STATUSES[letter],
                letter == "~",
                failure and fingerprint,
            )
            values = {name: series[night] for name, series in metrics.items()}
            yield StoredResult(Series(test, runner, mode), point, 1.0, values, failure)


def with_origins(entries, package="torch"):
    """Each night gets a CI run, a commit's hash and a new version of a package."""
    for entry in entries:
        night = (entry.point.at - FIRST_NIGHT) // DAY_S
        yield entry._replace(
            point=entry.point._replace(commit=f"{night:040x}"),
            url=f"{REPOSITORY}/actions/runs/{night}",
            conditions={"packages": {package: f"2.{night}"}, "driver": {"version": "580"}},
        )


def write_history(path, *stories):
    with open_history(path, write=True) as history:
        for story in stories:
            history.add(story)
    return path
