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
_PHASE_PATTERNS = {phase: re.compile(pattern) for phase, pattern in PHASES.items()}


def reports_crash(output: bytes) -> bool:
    return any(map(_CRASH_REPORT.match, output.splitlines()))


def reports_lost_port(line: str, host: str, port: int) -> bool:
    """SGLang 1.0 says so first, but would load the whole model before it tried the port again."""
    address = re.escape(f"{host}:{port}")
    return bool(re.match(rf"{_LINE_PREFIX}Could not reserve {address} .*already in use", line))


def later_phase(line: str, current: str) -> str | None:
    """The phase that `line` begins, if it comes after `current`."""
    later = list(PHASES)[list(PHASES).index(current) + 1 :]
    return next((phase for phase in later if _PHASE_PATTERNS[phase].search(line)), None)
