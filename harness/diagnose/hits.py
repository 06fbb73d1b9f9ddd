"""Turn a candidate from the fast scan into a hit, or reject it."""

import re
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property

from harness.core.records import Quote
from harness.core.secrets import hide
from harness.diagnose import tracebacks
from harness.diagnose.events import ErrorEvent, printable, rank_label, read_event
from harness.diagnose.excerpt import Excerpt
from harness.diagnose.facts import Fact, parse_fact
from harness.diagnose.lines import ERROR_LEVELS, parse_line
from harness.diagnose.matcher import Matcher
from harness.diagnose.naming import Name, is_product_code, name_event
from harness.diagnose.signature import STRENGTH, Signature

MAX_QUOTE = 500

_NEW_MESSAGE = re.compile(r"\r|\[rank\d+\]:|\[\d{4}-\d\d-\d\d |:\d+:\d+ \[\d+\] ")
_LOG_LEVEL = re.compile(r"WARNING|NCCL INFO|\[W\d{4} ")
_ANY_WARNING = ("logged-as-warning", "handled-exception")
_DETAIL = re.compile(r"(?P<detail>\S.{0,200})")
_PATH = re.compile(r"(?<![\w./+@-])(?:[\w.+@-]*/){2,}[\w.+@-]*|[\w-]+\.(?:py|jsonl?|cpp|cu)\b")
_SNAKE_CASE = re.compile(r"[a-z\d]_[a-z]", re.IGNORECASE)


@dataclass(eq=False)
class Hit:
    """An error event, and the signature that found it."""

    signature: Signature
    quote: Quote
    event: ErrorEvent
    facts: dict[str, Fact]
    site: str | None
    was_serving: bool = False
    was_survived: bool = False  # the server made progress afterwards
    launch: bytes = b""  # the log from the launch's argument dump on

    @cached_property
    def name(self) -> Name | None:
        return name_event(self.event, self.signature)

    @property
    def may_be_survived(self) -> bool:
        is_error = self.signature.role in STRENGTH and self.signature.role != "verdict"
        return is_error and not (self.event.is_crash or self.event.is_uncaught)

    @property
    def category(self) -> str:
        return self.name.rule.category if self.name else self.signature.category


def confirm(signature: Signature, excerpt: Excerpt) -> re.Match[str] | None:
    if signature.shape == "record":
        return _whole(excerpt, excerpt.parsed.text) if _begins_error_record(excerpt) else None
    match = signature.search(excerpt.line)
    match = match or next(filter(None, map(signature.search, excerpt.unwrapped)), None)
    if not match or _is_within_a_name(signature, match) or not _fits_traceback(signature, excerpt):
        return None
    # Hide secrets before the text is cut, since half of one would not be recognised.
    return signature.search(hide(match.string)) or match


def follow_traceback(first: Excerpt) -> tuple[int, Excerpt, re.Match[str]] | None:
    """The distance to the line that ends this traceback, that line, and its message."""
    if not (ending := tracebacks.find_ending(first.without_margin(first.line), first.below())):
        return None
    distance, text = ending
    if "ExceptionGroup" in text:  # its members follow, each with a traceback
        return None
    # If it is cut short, a record that announces it says more. Frames alone may be a stack dump.
    is_announced = parse_line(next(first.above(), "")).level in ERROR_LEVELS
    if tracebacks.frame_in(text) and (is_announced or tracebacks.HEADER not in first.line):
        return None
    last = first.ending_below(distance)
    if match := _whole(last, text):
        return distance, last, match
    return None


def is_excused(
    signature: Signature, match: re.Match[str], excerpt: Excerpt, excuses: Matcher
) -> bool:
    """A harmless line, or the end of a traceback that was logged as a warning."""
    if signature.id == "request-refused":  # harmless to the server, but it failed its sender
        return False
    found = excuses.matching(_own_message(match))
    if signature.category == "nan-output":  # the output is wrong, however mildly it is logged
        found = [excuse for excuse in found if excuse.id not in _ANY_WARNING]
    if found:
        return True
    if not (traceback := excerpt.traceback) or "hit an exception" in traceback.header:
        return False
    # An optional import may be announced in any words.
    is_optional = traceback.was_caught and signature.category == "import-error"
    follows_warning = any(
        s.role == "warning" or (is_optional and s.id == "logged-as-warning")
        for s in excuses.matching(traceback.line_before)
    )
    return follows_warning or bool(excuses.matching(traceback.header))


def is_explained_better(signature: Signature, excerpt: Excerpt, matcher: Matcher) -> bool:
    """Whether a line that looks like any error is also a known one."""
    if signature.role not in ("error", "record"):
        return False
    others = matcher.matching(excerpt.line)
    if signature.role == "error":  # it may be wrapped, but fallout is more likely the next line
        others += [s for s in matcher.matching(*excerpt.unwrapped) if s.role != "fallout"]
    return any(_says_more(other, signature) and confirm(other, excerpt) for other in others)


def _says_more(other: Signature, signature: Signature) -> bool:
    if other is signature or other.shape:
        return False
    if other.role == "record":
        return signature.shape == "record" and other.blames == "reporter"
    if other.role == "error":
        return signature.shape == "traceback" or signature.role == "record"
    return other.role in STRENGTH or (other.role == "support" and signature.role == "record")


def make_hit(
    signature: Signature, match: re.Match[str], excerpt: Excerpt, source: str, line: int
) -> Hit:
    return Hit(
        signature,
        Quote(source, line, _quote(match)),
        read_event(excerpt, line, _head(match), excerpt.without_margin(_own_message(match))),
        _facts(signature, match, excerpt),
        site=excerpt.traceback.site if excerpt.traceback else None,
    )


def label_of(match: re.Match[str], excerpt: Excerpt) -> str | None:
    return rank_label(excerpt, _head(match))


def _head(match: re.Match[str]) -> str:
    return match.string[: match.end() + 20]  # the match itself may hold a label


def _whole(excerpt: Excerpt, text: str) -> re.Match[str] | None:
    line = hide(excerpt.line)
    return _DETAIL.search(line, max(line.rfind(hide(text.strip())), 0))


def _begins_error_record(excerpt: Excerpt) -> bool:
    line = parse_line(excerpt.line)
    if line.level not in ERROR_LEVELS or not line.text[:1].strip():
        return False
    before = parse_line(next(excerpt.above(), ""))
    if before.header == line.header and "]" in line.header:  # vLLM repeats it on every line
        return False
    if tracebacks.HEADER in line.text:
        return False
    # A traceback speaks for the record that announces it, unless it is cut short.
    after = parse_line(next(excerpt.below(), ""))
    if tracebacks.HEADER not in after.text or after.header not in ("", line.header):
        return True
    ending = tracebacks.find_ending(excerpt.line, excerpt.below())
    return not ending or bool(tracebacks.frame_in(ending[1]))


def _is_within_a_name(signature: Signature, match: re.Match[str]) -> bool:
    """Whether the words that matched are only part of a path or of a longer identifier."""
    if signature.is_own:
        return False
    text, (start, end) = match.string, match.span()
    if signature.role == "verdict" and not signature.statement:
        return not signature.search(_PATH.sub("path", text))
    if " " in match[0]:
        return False
    if any(path.start() <= start and end <= path.end() for path in _PATH.finditer(text)):
        return True
    edges = (text[max(start - 2, 0) : start + 1], text[end - 1 : end + 2])
    return any(_SNAKE_CASE.match(edge) and not edge.isupper() for edge in edges)


def _fits_traceback(signature: Signature, excerpt: Excerpt) -> bool:
    if signature.statement and not re.search(signature.statement, excerpt.statement):
        return False
    is_check = signature.category in ("accuracy", "performance") and not signature.is_own
    if is_check and excerpt.frames and is_product_code(excerpt.frames[0]):
        return False  # only a test judges scores and speeds
    if not signature.within:
        return True
    file = ""
    if excerpt.traceback:
        file = excerpt.traceback.site.partition(":")[0]
    return any(fnmatch(file, pattern) for pattern in signature.within)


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
    """The match's line, without other processes' output that is glued on."""
    text, at = match.string, match.start()
    start = max((m.start() for m in _NEW_MESSAGE.finditer(text, 0, at)), default=0)
    following = _NEW_MESSAGE.search(text, at + 1) or _LOG_LEVEL.search(text, at + 1)
    end = following.start() if following else at + MAX_QUOTE
    return text[max(start, at - MAX_QUOTE) : end]


def _quote(match: re.Match[str]) -> str:
    # A progress bar before the message ends in a carriage return.
    start = max(match.string.rfind("\r", 0, match.start()) + 1, match.start() - MAX_QUOTE // 2)
    return printable(match.string[start : start + MAX_QUOTE].partition("\r")[0])
