"""The fault that a self-test injects, from within its test."""

import time
from contextlib import suppress

import psutil
import pytest

from harness.diagnose.ranks import label_in_title
from harness.serving.server import Server

VERDICT_TIMEOUT_S = 60


def strike_last_rank(server: Server, signal: int) -> None:
    """Then goes on asking, so that only the watchdog's verdict ends the test in time."""
    _rank_process(server.variant.tp - 1).send_signal(signal)
    deadline = time.monotonic() + VERDICT_TIMEOUT_S
    while time.monotonic() < deadline:
        body = {"input_ids": [10, 11, 12], "sampling_params": {"max_new_tokens": 4}}
        server.request("/generate", body, VERDICT_TIMEOUT_S)


def _rank_process(rank: int) -> psutil.Process:
    """Only among our own descendants: another job's ranks have the same titles."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            title = "".join(process.cmdline()[:1])
            labels = (label_in_title(title) or "").split()
            if title.startswith("sglang::scheduler") and f"TP{rank}" in labels:
                return process
    pytest.fail(f"no process of the server has the title of rank {rank}")
