"""What SGLang's log says about its start-up and its work."""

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

_PHASE_PATTERNS = {phase: re.compile(pattern) for phase, pattern in PHASES.items()}


def later_phase(line: str, current: str) -> str | None:
    """The phase that `line` begins, if it comes after `current`."""
    later = list(PHASES)[list(PHASES).index(current) + 1 :]
    return next((phase for phase in later if _PHASE_PATTERNS[phase].search(line)), None)
