"""The fault that a self-test injects, from within its test."""

import os
import time

import psutil
import pytest

from harness.diagnose.ranks import label_in_title
from harness.runtime.host.signals import Pidfd, signal_if
from harness.serving.server import Server

VERDICT_TIMEOUT_S = 60


def strike_last_rank(server: Server, signal: int) -> None:
    """Then goes on asking, so that only the watchdog's verdict ends the test in time."""
    _signal_rank(server.variant.ranks - 1, signal)
    deadline = time.monotonic() + VERDICT_TIMEOUT_S
    while time.monotonic() < deadline:
        body = {"input_ids": [10, 11, 12], "sampling_params": {"max_new_tokens": 4}}
        server.request("/generate", body, VERDICT_TIMEOUT_S)


def _signal_rank(rank: int, signal: int) -> None:
    def is_the_rank(process: Pidfd) -> bool:
        title = os.fsdecode(process.read("cmdline").partition(b"\0")[0])
        labels = (label_in_title(title) or "").split()
        has_the_title = title.startswith("sglang::scheduler") and f"TP{rank}" in labels
        # Another job's ranks have the same titles.
        return has_the_title and process.is_our_descendant()

    for process in psutil.Process().children(recursive=True):
        if signal_if(is_the_rank, process.pid, signal):
            return
    pytest.fail(f"no process of the server has the title of rank {rank}")
