"""What SGLang's log says about its start-up, its work and its crash."""

import re

ARGUMENT_DUMP = "server_args="
FIRST_PHASE = "importing"
# In order. Ranks run apart and MTP repeats some lines, so a reader only ever moves forward.
PHASES = {
    FIRST_PHASE: r"\A\Z",
    "starting ranks": ARGUMENT_DUMP,
    "connecting ranks": r"Init (torch distributed|parallel) begin",
    "loading weights": r"Load weight begin",
    "allocating the KV cache": r"Load weight end",
    "capturing graphs": r"Capture .*(?i:cuda graph) begin",
    "warming up": r"Uvicorn running on|Application startup complete",
}
READY_LINE = "The server is fired up and ready to roll!"
BATCH_LINE = r"(Prefill|Decode) batch"

# What SGLang and the libraries in it say as they give up. Some of them then stay up.
_CRASH_REPORTS = (
    r"[A-Z]\w+ hit an exception",
    r"Initialization failed\. ",
    r"(?i:Received sigquit from a child process|SIGQUIT received\.)",
    r"Subprocess \w+ \(pid=\d+\) crashed",
    r"Rank \d+ scheduler (is dead|died during initialization)",
    r"(\w+ )?[Ww]atchdog timeout \(self\.watchdog_timeout=[\d.]+(\)|, self\.soft=False)",
    r"Watchdog caught collective operation timeout",
    r"ProcessGroupNCCL's watchdog got stuck",
    r"error while attempting to bind on address",
    r"(sglang serve|(python[\d.]* -m )?(sglang\.)?launch_server(\.py)?): error: ",
)
# A report starts its line, after any progress bar, time, rank and log level. The same words later
# in a line, as in a logged prompt, do not count.
_LINE_PREFIX = (
    r"([^'\"\r\n]{0,200}\d%\|[^\]\r\n]{0,400}\])?"
    r"(\x1b\[[\d;]*m|\[[^\]'\"\r\n]{0,200}\]:? *|(ERROR|CRITICAL|RuntimeError):? +)*+"
)
_CRASH_REPORT = re.compile(f"{_LINE_PREFIX}({'|'.join(_CRASH_REPORTS)})".encode())
# A bar that any of the others follows has ended too.
_ACTIVITY = re.compile(
    rb"Capture [^\r\n]{0,40}(?i:cuda graph) (?P<capture>begin|end)"
    rb"|(?P<tuning>Running FlashInfer autotune)|(?P<tuned>FlashInfer autotune completed)"
    rb"|(?:DeepGEMM warmup|Compiling num tokens)[^\r\n:]{0,40}: +(?P<percent>\d+)%"
    rb"|Capturing |" + BATCH_LINE.encode()
)
_PHASE_PATTERNS = {phase: re.compile(pattern) for phase, pattern in PHASES.items()}


def reports_crash(output: bytes) -> bool:
    return any(map(_CRASH_REPORT.match, output.splitlines()))


def reports_lost_port(line: str, host: str, port: int) -> bool:
    """SGLang 1.0 says so first, but would load the whole model before it tried the port again."""
    address = re.escape(f"{host}:{port}")
    return bool(re.match(rf"{_LINE_PREFIX}Could not reserve {address} .*already in use", line))


class Activity:
    """Whether a server is capturing graphs or compiling, as far as its output says."""

    def __init__(self) -> None:
        self.is_capturing = self._is_tuning = self._shows_compiling_bar = False

    @property
    def is_compiling(self) -> bool:
        return self._is_tuning or self._shows_compiling_bar

    def read(self, output: bytes) -> None:
        for mark in _ACTIVITY.finditer(output):
            if mark["capture"]:
                self.is_capturing = mark["capture"] == b"begin"
            if mark["tuning"] or mark["tuned"]:
                self._is_tuning = bool(mark["tuning"])
            self._shows_compiling_bar = mark["percent"] not in (None, b"100")


def later_phase(line: str, current: str) -> str | None:
    """The phase that `line` begins, if it comes after `current`."""
    later = list(PHASES)[list(PHASES).index(current) + 1 :]
    return next((phase for phase in later if _PHASE_PATTERNS[phase].search(line)), None)
