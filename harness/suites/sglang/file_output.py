"""What one of SGLang's files says of its own tests: their metrics, and how they ended."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness.core.records import Outcome
from harness.runtime.host.log_follower import MAX_LINE_BYTES

_METRIC = re.compile(r"\[METRIC\] (\S+?)=(-?\d{1,30}(?:\.\d*)?(?:[eE][-+]?\d\d?)?)(?: (.*))?$")
# What SGLang's evaluators, benchmarks and combined tests print. The last of each counts.
_SUMMARY_LINES = {
    "accuracy": r"\s*(?:Score|Accuracy): (\d+\.\d+)",
    "eval_throughput": r"Output throughput: (\d+\.\d+) token/s",
    "output_throughput": (
        r"(?:Output token throughput \(tok/s\): +|\s*Performance: \w+, output: )(\d+\.\d+).*"
    ),
    "accept_length": r"\s*Performance: .*, accept_len: (\d+\.\d+)",
}
_KEYWORDS = re.compile(rb"\[METRIC\]|Score: |Accuracy: |Output t|Performance: ")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_UNITTEST_COUNT = re.compile(r"Ran (\d+) tests? in [\d.]+s")
_UNITTEST_END = re.compile(r"(OK|FAILED|NO TESTS RAN)( \(.*\))?")
_PYTEST_END = re.compile(r"=* ?(no tests ran|\d+ [a-z]+(, \d+ [a-z ]+)*) in [\d.]+s( \(.*\))? ?=*")
_PYTEST_FAULT = re.compile(r"(FAILED|ERROR) \S+\.py\b|ERROR: (usage|file or directory not found)")
_PYTEST_WORDS = {
    *("passed", "failed", "error", "errors", "skipped"),
    *("xfailed", "xpassed", "deselected", "ran"),
}


class FileOutcome(NamedTuple):
    outcome: Outcome
    message: str = ""


_NO_TEST = FileOutcome("failed", "it ran no test")
_ALL_SKIPPED = FileOutcome("skipped", "it skipped all of its tests")


class MetricLines:
    """Kept as they are printed, since the middle of a long log is not."""

    def __init__(self) -> None:
        self._lines: list[bytes] = []
        self._unfinished = b""

    def read(self, output: bytes) -> None:
        *lines, rest = re.split(rb"[\r\n]", self._unfinished + output)
        self._lines += [line for line in lines if _KEYWORDS.search(line)]
        self._unfinished = rest[-MAX_LINE_BYTES:]

    def metrics(self) -> dict[str, float]:
        return _metrics_in(self._plain_lines())

    def summary_metrics(self) -> dict[str, float]:
        """These have no labels, so they mean something only where one launch has run."""
        return {
            name: float(found[1])
            for line in self._plain_lines()
            for name, pattern in _SUMMARY_LINES.items()
            if (found := re.fullmatch(pattern, line))
        }

    def _plain_lines(self) -> list[str]:
        return [_plain(line.decode(errors="replace")) for line in (*self._lines, self._unfinished)]


def _metrics_in(lines: Iterable[str]) -> dict[str, float]:
    """`[METRIC] name=value` lines. Their labels become part of the name."""
    printed = defaultdict(list)
    for line in lines:
        # pytest puts a test's name or its dots before it; a traceback's source has a quote.
        is_source = line.partition("[METRIC]")[0].endswith(("'", '"'))
        if "[METRIC]" in line and not is_source and (match := _METRIC.search(line)):
            labels = re.findall(r"[\w.+/-]+", match[3] or "")
            printed[".".join([match[1], *labels])].append(float(match[2]))
    metrics: dict[str, float] = {}
    for name, (*earlier, last) in printed.items():
        # The last has the plain name, since that is the value which a history holds under it.
        metrics |= {f"{name}#{number}": value for number, value in enumerate(earlier, start=1)}
        metrics[name] = last
    return metrics


def ending_in(log: Path, drops_its_verdict: bool) -> FileOutcome:
    """The outcome of a file that exited 0. A test can have failed only if it drops its verdict."""
    endings = list(_endings(log))
    failures = [ending for ending in endings if ending.outcome == "failed"]
    if drops_its_verdict and failures:
        return failures[-1]
    if any(ending.outcome == "passed" for ending in endings):
        return FileOutcome("passed")
    return next(
        (e for e in reversed(endings) if e in (_NO_TEST, _ALL_SKIPPED)), FileOutcome("passed")
    )


def _endings(log: Path) -> Iterator[FileOutcome]:
    count, marks, before, saw_ok = None, "", "", False
    for line in filter(None, _lines(log)):
        saw_ok |= line == "ok" or line.endswith("... ok")
        if line == "-" * 70:
            marks = before
        if ran := _UNITTEST_COUNT.fullmatch(line):
            count = int(ran[1])
        elif count is not None and _UNITTEST_END.fullmatch(line):
            # A class that skips in its set-up adds to the skips but not to the count.
            has_pass = saw_ok or marks.rstrip("sx").endswith(".")
            yield _unittest_ending(line, count, has_pass)
            count = None
        elif _PYTEST_END.fullmatch(line) and (words := _PYTEST_WORDS & set(re.split(r"\W", line))):
            yield _pytest_ending(line.strip("= "), words)
        elif _PYTEST_FAULT.match(line):  # -qq and a usage error leave no summary
            yield FileOutcome("failed", f"pytest said {line[:200]}")
        before = line


def _unittest_ending(line: str, count: int, has_pass: bool) -> FileOutcome:
    skipped = 0
    if match := re.search(r"skipped=(\d+)", line):
        skipped = int(match[1])
    if line.startswith("FAILED"):
        return FileOutcome("failed", f"its tests ended with {line}")
    if skipped and (not count or (skipped >= count and not has_pass)):
        return _ALL_SKIPPED
    if not count:
        return _NO_TEST
    return FileOutcome("passed")


def _pytest_ending(line: str, words: set[str]) -> FileOutcome:
    if words & {"failed", "error", "errors"}:
        return FileOutcome("failed", f"its tests ended with {line}")
    if words <= {"ran", "deselected"}:
        return _NO_TEST
    if words & {"passed", "xpassed"}:
        return FileOutcome("passed")
    return _ALL_SKIPPED


def _lines(log: Path) -> Iterator[str]:
    with suppress(OSError), log.open(errors="replace") as lines:
        yield from map(_plain, lines)


def _plain(line: str) -> str:
    return _COLOUR.sub("", line).rstrip()
