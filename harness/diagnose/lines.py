"""One line of a log, split into who printed it, its level, and its text."""

import re
from functools import lru_cache
from typing import NamedTuple

ERROR_LEVELS = ("ERROR", "FATAL", "CRITICAL")

_LEVEL = "(?:DEBUG|INFO|WARNING|WARN|ERROR|FATAL|CRITICAL)"
_GLOG_LEVELS = {"I": "INFO", "W": "WARNING", "E": "ERROR", "F": "FATAL"}
_DATE = r"\d{4}[-/]\d\d[-/]\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?"
# What a launcher or a collector of logs puts before every line.
_PREFIX = re.compile(
    rf"(?:[^\t]+\t[^\t]+\t)?\ufeff?{_DATE}(?:Z|[+-]\d\d:?\d\d) (?:std(?:out|err) [FP] )?"
    r"|(?P<process>(?!" + _LEVEL + r" )[A-Za-z][\w.-]* +\| | {0,3}\d+: "
    r"|\[(?:default|rank)\d+\]: ?|\[\d+,\d+\]<std(?:out|err)>:|\[pod/[^\]]+\] "
    r"|\(\w[^()]{0,60}pid=\d+[^()]{0,40}\) )"
    r"|[\w.-]*:\d+:\d+ \[\d+\] "  # NCCL's host, process and thread
    r"|[A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d (?P<unit>\S+ \S+): "
)
# What a logger puts before a record. These are unmistakable: vLLM's, glog's, UCX's, and the
# usual ones of Python, Rust and spdlog.
_MARKED = [
    rf"\b(?P<level>{_LEVEL}) \d\d-\d\d [\d:.]{{8,}} \[?\S+:\d+\] ?",
    r"\[?(?P<level>[IWEF])\d{3,8} \d\d:[\d:.]+ +(?:\d+ )?\S+:\d+\] ?",
    rf"(?:\[[\d.]+\] \[[^\]]+\] +)?(?:\b\w+\.c:\d+ +)?UCX +(?P<level>{_LEVEL}|DIAG) +",
    rf"\[?{_DATE}Z?\]?[ |:-]*(?:\[[^\]]*\] ?|[\w.]+ (?:[|-] )?)?"
    rf"(?:\[(?P<lower>(?i:{_LEVEL}))\]|(?P<level>{_LEVEL})\b)[ |:-]*",
]
_AT_THE_START = [
    rf"\[(?P<level>{_LEVEL})\][ :]*|(?P<bare>{_LEVEL})(?::[\w.]+:|: +| +(?=\[|\d{{4}}-|[\w:]+: ))",
    r"(?P<level>Error): (?=[^\s\d])",
    rf"\[{_DATE}[^\]]*\] ",  # SGLang's, which has no level
]
_HEADERS = [re.compile(pattern) for pattern in _MARKED + _AT_THE_START]
_ANY_MARKED = re.compile(re.sub(r"\?P<\w+>", "?:", "|".join(_MARKED)))
_LEVEL_FIELD = re.compile(
    r"""(?<![\w-])(?:level|levelname|severity)"?[=:] ?"?(error|fatal)\b""", re.I
)
_MAX_PREFIX = 200
_PYTEST_OR_GROUP = re.compile(r"E {3,}| +[|+] ")


class Line(NamedTuple):
    process: str  # empty if no prefix tells
    header: str  # the logger's, if the line has one
    level: str
    text: str


@lru_cache(maxsize=1024)  # a traceback's lines are read several times, and on every rank
def parse_line(line: str) -> Line:
    """A program may log another's record, so the innermost header counts."""
    at, process, header, level = 0, "", "", ""
    while True:
        if prefix := _PREFIX.match(line, at):
            process += (prefix["process"] or prefix["unit"] or "").strip()
            at = prefix.end()
        elif found := next(filter(None, (each.match(line, at) for each in _HEADERS)), None):
            name = next(filter(None, found.groupdict().values()), "")
            header, level, at = found[0], _GLOG_LEVELS.get(name, name.upper()), found.end()
        elif not header and (marked := _ANY_MARKED.search(line, at + 1, at + _MAX_PREFIX)):
            at = marked.start()  # past a prefix of some other kind
        else:
            break
    if not header and (field := _LEVEL_FIELD.search(line, at, at + _MAX_PREFIX)):
        level = field[1].upper()
    if margin := _PYTEST_OR_GROUP.match(line, at):
        at = margin.end()
    return Line(process, header, level, line[at:].rstrip())
