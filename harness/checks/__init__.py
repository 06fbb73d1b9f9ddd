"""Judge a live server. A check fails the test with what it saw, or skips it and says why."""

from harness.checks.agreement import parity
from harness.checks.evaluation import accuracy
from harness.checks.generation import (
    answers,
    generates,
    greedy,
    mtp,
    peak_load,
    require_true_weights,
)
from harness.checks.gsm8k_check import gsm8k
from harness.checks.speed import throughput

__all__ = [
    "accuracy",
    "answers",
    "generates",
    "greedy",
    "gsm8k",
    "mtp",
    "parity",
    "peak_load",
    "require_true_weights",
    "throughput",
]
