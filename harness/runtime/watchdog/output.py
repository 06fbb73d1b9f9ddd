"""Whether a job's output shows progress. A line that it has lately printed already does not."""

import re
import time

from harness.engines.log_lines import BATCH_LINE

MAX_LINE_BYTES = 1 << 16
# Enough to learn what every rank repeats, without a long look at a flood of new lines.
MAX_NEW_LINES = 1000
MAX_REMEMBERED_LINES = 100_000

_BATCH_OR_PROGRESS_BAR = re.compile(BATCH_LINE.encode() + rb"|\d%\|")
# These change in any line that is printed again: dates, clocks, a client's port, a bar's rate.
_INCIDENTAL = re.compile(
    rb"\d{4}[-/]\d\d[-/]\d\d|\b[IWEF]\d{4,8}\b|\b\d+(:\d\d){2}([.,]\d+)?|(?<=\d\dT)[\d:.,]+"
    rb"|^\[ *\d+\.\d+\]|(?<=\d\.\d):\d{4,5}\b|\[\d+:\d\d[<,][^\]]*\]"
)
_SECONDS_SINCE_1970 = re.compile(rb"\b(\d{10})(\d{3}|\.\d+)?\b")
_WAITING = re.compile(
    rb"(?i)\b(wait(s|ed|ing)?|poll(s|ed|ing)?|retry(ing)?|retries|heartbeat|attempt|alive|timeout"
    rb"|health check|reconnect(ing)?)\b"
)
# And these in a line about waiting: how long it has lasted, and how often it was tried.
_LENGTH_OF_WAIT = re.compile(
    rb"[\d.]+ ?(ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?|times|tries|attempts|retries)\b"
    rb"(?! of)"
    rb"|\b(?i:attempt|try|retry(ing)?|retries|poll|heartbeat|elapsed|waited)\W{0,3}[\d.]+"
    rb"|\d+:\d\d\b|\.{2,}"
)


class OutputMeter:
    """For one log."""

    def __init__(self) -> None:
        self._seen_at: dict[int, float] = {}
        self._unfinished = b""

    def shows_progress(self, output: bytes, is_serving: bool, memory_s: float) -> bool:
        """A line counts again after `memory_s`, as in the next round of a long loop."""
        lines = re.split(rb"[\r\n]", self._unfinished + output)
        self._unfinished = lines[-1][-MAX_LINE_BYTES:]
        if is_serving:  # it can be asked for a token, so other lines need not be taken on trust
            lines = list(filter(_BATCH_OR_PROGRESS_BAR.search, lines))
        now, new_lines = time.monotonic(), 0
        if len(self._seen_at) > MAX_REMEMBERED_LINES:
            self._seen_at.clear()
        # An unfinished line is among them, so one that grows, as pytest's dots do, is new.
        for line in dict.fromkeys(line for line in lines if line.strip()):
            key = hash(_without_incidentals(line))
            new_lines += key not in self._seen_at or now - self._seen_at[key] > memory_s
            self._seen_at[key] = now
            if new_lines >= MAX_NEW_LINES:
                break
        return new_lines > 0


def _without_incidentals(line: bytes) -> bytes:
    line = _SECONDS_SINCE_1970.sub(_unless_now, _INCIDENTAL.sub(b"", line))
    if _WAITING.search(line):
        return _LENGTH_OF_WAIT.sub(b"", line)
    return line


def _unless_now(number: re.Match[bytes]) -> bytes:
    """Any other number of that length is a count."""
    is_now = abs(int(number[1]) - time.time()) < 3600
    return b"" if is_now else number[0]
