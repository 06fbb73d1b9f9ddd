"""An error as its program printed it, before anything names it."""

import re
from dataclasses import dataclass
from itertools import dropwhile, islice, takewhile

from harness.core.secrets import hide
from harness.diagnose.excerpt import Excerpt
from harness.diagnose.lines import Line, parse_line
from harness.diagnose.ranks import label_in_prefix
from harness.diagnose.tracebacks import (
    CHAINED,
    HEADER,
    MAX_GAP,
    Frame,
    frame_in,
    is_ending,
    of_process,
    pytest_frame,
)

MAX_MESSAGE = 500
MAX_FURTHER_LINES = 12

_TIME = re.compile(r"(\d\d)-?(\d\d)[ T](\d\d:\d\d:\d\d(?:\.\d+)?)")
_SPAWNED = re.compile(r"-- Process (\d+) terminated with the following error")
_CRASH = re.compile(
    rf"hit an exception|(EngineCore|WorkerProc) (failed to start|encountered a)|{_SPAWNED.pattern}"
)
_ENGINE_PREFIX = re.compile(
    r"hit an exception|\((EngineCore|APIServer|Worker|VllmWorker)|ERROR \d\d-\d\d \d\d:"
)
_NATIVE_PLACE = re.compile(r"(?<![\w./+@-])([\w./+@-]+\.(?:c|cc|cpp|cu|cuh|h|hpp|rs|py)):(\d{1,9})")
_COMPILER_ERROR = re.compile(
    r"(\.\w+:\d+(:\d+)?|\.\w+\(\d+\)): (fatal |catastrophic )?error\b|\bld: (?!warning)|"
    r"\b(nvcc|ptxas|nvlink|cc1plus|g?cc|[cg]\+\+)\b[^:']{0,80}:? (fatal|error)\b"
)
_BUILD = re.compile(r"(?i)(?<![/_])(compil|build\b|building|ninja|nvcc|nvrtc|ptxas|gcc|collect2)")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ufeff]")


@dataclass(frozen=True)
class ErrorEvent:
    process: str  # as the line's prefix names it
    label: str | None  # of the rank that printed it
    time: str | None
    level: str  # as its logger gave it, if any did
    message: str
    further: tuple[str, ...]  # the message's next lines
    statement: str  # the code that raised it, if the message is only a class's name
    raised_from_it: str  # the last exception of its chain
    compiler_error: str  # the first one near it
    frames: tuple[Frame, ...]  # innermost first
    lines: frozenset[int]  # of the rest of the message, and of exceptions raised from it
    is_from_engine: bool  # by its prefix, which counts where the log has no frames
    is_crash: bool  # the engine or its launcher says that the process has ended
    is_uncaught: bool  # Python itself printed the traceback, so its thread has ended
    is_of_a_rank: bool  # its traceback begins with a rank's label
    was_answered_500: bool

    @property
    def ended_a_rank(self) -> bool:
        """As far as the event itself shows."""
        return self.is_crash or self.is_of_a_rank

    @property
    def is_cut_short(self) -> bool:
        """A traceback that the log ends in."""
        return self.message.startswith('File "') and bool(self.frames)


def read_event(excerpt: Excerpt, number: int, head: str, own: str) -> ErrorEvent:
    """`own` is the line without other processes' output, and `head` its start."""
    header = before = ""
    if traceback := excerpt.traceback:
        header, before = traceback.header, traceback.line_before
    time = None
    if times := next(filter(None, map(_TIME.findall, (head, header))), None):
        time = "".join(times[-1])
    label = rank_label(excerpt, head)
    line, above = parse_line(own), next(excerpt.above(), "")
    rest = {}
    if excerpt.frames or is_ending(line.text) or announces_more(line.text):
        rest = _rest_of_message(excerpt, label)
    texts = [text for text in rest.values() if text.strip()]
    return ErrorEvent(
        process=excerpt.parsed.process,
        label=label,
        time=time,
        level=excerpt.parsed.level,
        message=printable(line.text),
        further=tuple(map(printable, _further_lines(texts))),
        statement=printable(_statement(line.text, excerpt)),
        raised_from_it=printable(_raised_last(texts)),
        compiler_error=_compiler_error(line.text, excerpt),
        frames=tuple(excerpt.frames or _frames_of_record(line, excerpt)),
        lines=frozenset(number + distance for distance in rest),
        is_from_engine=bool(_ENGINE_PREFIX.search(f"{above}\n{excerpt.line}")),
        is_crash=bool(_CRASH.search(f"{before}\n{header}")),
        is_uncaught=_is_uncaught(excerpt),
        is_of_a_rank=bool(label_in_prefix(header)),
        was_answered_500=any('" 500 ' in text for text in [before, *islice(excerpt.below(), 3)]),
    )


def rank_label(excerpt: Excerpt, head: str) -> str | None:
    if (label := label_in_prefix(head)) or not excerpt.traceback:
        return label
    if label := label_in_prefix(excerpt.traceback.header):
        return label
    if spawned := _SPAWNED.search(excerpt.traceback.line_before):
        return f"rank {spawned[1]}"
    return None


def printable(text: str) -> str:
    # Secrets are hidden before the text is cut, since half of one would not be recognised.
    return _UNPRINTABLE.sub(" ", hide(text)[:MAX_MESSAGE]).strip()


def announces_more(message: str) -> bool:
    return bool(re.search(r":$|validation errors? for \w+$|\.rs:\d+:\d+$", message))


def _is_uncaught(excerpt: Excerpt) -> bool:
    if not (traceback := excerpt.traceback) or not excerpt.frames:
        return False
    header = parse_line(traceback.header)
    # PyTorch puts the rank before each line from Python's hook for uncaught exceptions.
    return not header.header and (not traceback.was_caught or "[rank" in header.process)


def _rest_of_message(excerpt: Excerpt, label: str | None) -> dict[int, str]:
    """By distance: the message's further lines, and those of the tracebacks chained to it."""
    own, rest = excerpt.parsed, {}
    is_open, is_chained, must_go_on = True, False, announces_more(own.text)
    last = 0
    for distance, line in of_process(own.process, excerpt.below()):
        is_own = line.process == own.process and line.header in ("", own.header)
        if distance - last > MAX_GAP or (HEADER in line.text and not (is_own and is_chained)):
            break
        if not is_own or label_in_prefix(line.text[:40]) not in (label, None):
            is_open = is_open and must_go_on  # else another record shows that it has ended
            continue
        if HEADER in line.text:
            is_chained = False
        elif re.search(CHAINED, line.text):
            is_chained = True
        if is_chained or (is_open and announces_more(line.text)):
            is_open = must_go_on = True
        if is_open:
            rest[last := distance] = line.text
    return rest


def _statement(message: str, excerpt: Excerpt) -> str:
    if not excerpt.frames or " " in message:
        return ""
    above = (line.text for _, line in of_process(excerpt.parsed.process, excerpt.above()))
    code = takewhile(lambda text: not frame_in(text), above)
    return " ".join(reversed([t.strip() for t in code if t.startswith("  ") and t.strip(" ^~")]))


def _further_lines(rest: list[str]) -> list[str]:
    message = list(takewhile(lambda text: not re.search(CHAINED, text), rest))
    return message[:MAX_FURTHER_LINES] + message[MAX_FURTHER_LINES:][-1:]


def _raised_last(rest: list[str]) -> str:
    last, follows_a_frame = "", False
    for text in rest:
        if follows_a_frame and is_ending(text):
            last, follows_a_frame = text, False
        follows_a_frame |= bool(frame_in(text))
    return last


def _compiler_error(message: str, excerpt: Excerpt) -> str:
    """A build tool repeats the compiler's output under its own error, or has printed it before."""
    if not _BUILD.search(message):
        return ""
    for text in [*reversed(list(excerpt.above())), excerpt.line, *excerpt.below()]:
        if ("error" in text or "fatal" in text or "ld: " in text) and _COMPILER_ERROR.search(text):
            return printable(parse_line(text).text)
    return ""


def _frames_of_record(line: Line, excerpt: Excerpt) -> list[Frame]:
    if line.text.startswith("Fatal Python error"):  # the fault handler lists the innermost first
        stack = dropwhile(lambda text: "Current thread" not in text, excerpt.below())
        return list(islice(filter(None, map(frame_in, stack)), 1))
    if is_ending(line.text) and (frame := pytest_frame(excerpt.above(), excerpt.below())):
        return [frame]
    header = "" if is_ending(line.text) else line.header  # that is only where it was logged
    if place := _NATIVE_PLACE.search(f"{header} {line.text}"):
        return [Frame(place[1], int(place[2]), "")]
    return []
