"""Turn a candidate from the fast scan into a hit, or reject it."""

import re
from dataclasses import dataclass
from fnmatch import fnmatch

from harness.core.records import Quote
from harness.core.secrets import hide
from harness.diagnose.excerpt import Excerpt
from harness.diagnose.facts import Fact, parse_fact
from harness.diagnose.matcher import Matcher
from harness.diagnose.ranks import label_in_prefix
from harness.diagnose.signature import STRENGTH, Signature

MAX_QUOTE = 500

_TIME = re.compile(r"(\d\d)-?(\d\d)[ T](\d\d:\d\d:\d\d(?:\.\d+)?)")
_NEW_MESSAGE = re.compile(r"\r|\[rank\d+\]:|\[\d{4}-\d\d-\d\d |:\d+:\d+ \[\d+\] ")
_LOG_LEVEL = re.compile(r"WARNING|NCCL INFO|\[W\d{4} ")
_SPAWNED = re.compile(r"-- Process (\d+) terminated with the following error")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ufeff]")


@dataclass(eq=False)
class Hit:
    signature: Signature
    quote: Quote
    message: str  # its line, without other processes' output that is glued on
    facts: dict[str, Fact]
    label: str | None  # of the rank that printed it
    time: str | None
    site: str | None
    ended_a_rank: bool
    was_serving: bool = False
    launch: bytes = b""  # the log from the launch's argument dump on


def is_excused(hit: Hit, excerpt: Excerpt, excuses: Matcher) -> bool:
    """A harmless line, or the end of a traceback that was logged as a warning."""
    if excuses.matching(hit.message):
        return True
    if not (traceback := excerpt.traceback) or _is_crash(traceback.header):
        return False
    # An optional import may be announced in any words.
    is_optional = traceback.was_caught and hit.signature.category == "import-error"
    follows_warning = any(
        s.role == "warning" or (is_optional and s.id == "logged-as-warning")
        for s in excuses.matching(traceback.line_before)
    )
    return follows_warning or bool(excuses.matching(traceback.header))


def is_explained_better(excerpt: Excerpt, matcher: Matcher) -> bool:
    """Whether a line that looks like any error is also a known one."""
    known = (s for s in matcher.matching(excerpt.line, *excerpt.unwrapped) if s.role in STRENGTH)
    return any(s.role != "error" and _fits_traceback(s, excerpt) for s in known)


def confirm(signature: Signature, excerpt: Excerpt, source: str, line: int) -> Hit | None:
    match = signature.search(excerpt.line)
    match = match or next(filter(None, map(signature.search, excerpt.unwrapped)), None)
    if not match or not _fits_traceback(signature, excerpt):
        return None
    # Hide secrets before the text is cut, since half of one would not be recognised.
    match = signature.search(hide(match.string)) or match
    header, site, spawned = "", None, None
    if traceback := excerpt.traceback:
        header, site = traceback.header, traceback.site
        spawned = _SPAWNED.search(traceback.line_before)
    # From the start of the message to just past the match, which may itself hold a label.
    heads = [match.string[: match.end() + 20], header]
    time = None
    if times := next(filter(None, map(_TIME.findall, heads)), None):
        time = "".join(times[-1])
    label = next(filter(None, map(label_in_prefix, heads)), None)
    if spawned and not label:
        label = f"rank {spawned[1]}"
    return Hit(
        signature,
        Quote(source, line, _quote(match)),
        _own_message(match),
        _facts(signature, match, excerpt),
        label=label,
        time=time,
        site=site,
        ended_a_rank=bool(spawned or _is_crash(header) or label_in_prefix(header)),
    )


def _fits_traceback(signature: Signature, excerpt: Excerpt) -> bool:
    if signature.statement and not re.search(signature.statement, excerpt.statement):
        return False
    if not signature.within:
        return True
    file = ""
    if excerpt.traceback:
        file = excerpt.traceback.site.partition(":")[0]
    return any(fnmatch(file, pattern) for pattern in signature.within)


def _is_crash(header: str) -> bool:
    return "hit an exception" in header


def _facts(signature: Signature, match: re.Match[str], excerpt: Excerpt) -> dict[str, Fact]:
    texts = [match.string, *excerpt.unwrapped]
    found = (pattern.search(text) for text in texts for pattern in signature.fact_patterns)
    facts: dict[str, Fact] = {}
    for each in filter(None, [match, *found]):
        for name, text in each.groupdict().items():
            if text is not None and name not in facts:
                facts[name] = parse_fact(name, text)
    return facts


def _own_message(match: re.Match[str]) -> str:
    text, at = match.string, match.start()
    start = max((m.start() for m in _NEW_MESSAGE.finditer(text, 0, at)), default=0)
    following = _NEW_MESSAGE.search(text, at + 1) or _LOG_LEVEL.search(text, at + 1)
    end = following.start() if following else at + MAX_QUOTE
    return text[max(start, at - MAX_QUOTE) : end]


def _quote(match: re.Match[str]) -> str:
    # A progress bar before the message ends in a carriage return.
    start = max(match.string.rfind("\r", 0, match.start()) + 1, match.start() - MAX_QUOTE // 2)
    text = match.string[start : start + MAX_QUOTE].partition("\r")[0]
    return _UNPRINTABLE.sub(" ", text).strip()
