"""Flags of SGLang's run_suite.py that several commands take."""

from collections.abc import Callable
from pathlib import Path

from harness.suites.sglang.registration import BACKENDS


def declare_selection(add: Callable[..., object]) -> None:
    add("--hw", choices=BACKENDS, metavar="BACKEND", help="only SGLang's files for cuda, cpu, ...")
    add("--nightly", action="store_true", help="only SGLang's files that have nightly=True")


def declare_model_file(add: Callable[..., object]) -> None:
    add("--partition-model-file", type=Path, metavar="FILE", help="SGLang's measured times")
