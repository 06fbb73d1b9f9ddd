"""Which suites the workflows run, and on which runners."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import ExitCode, InputError
from harness.core.runner import CPU, Runner, runner_named
from harness.suites.audit.rules.unrun import RUN_BY_HAND
from harness.suites.scaffold.repository import is_sglang_checkout

# Such a name means nothing to Actions' expressions, and may be part of an artifact's name.
_PLAIN_NAME = re.compile(r"\w[\w.+-]*", re.ASCII)


class Row(NamedTuple):
    runner: str
    suite: str


def registered_rows(root: Path, runners: Mapping[str, Runner]) -> set[Row]:
    """Of the tests in registered/. Another process imports them, and leaves no bytecode."""
    argv = [sys.executable, "-B", "-P", "-m", "harness", "list", "registered", "--json"]
    listed = subprocess.run(argv, cwd=root, capture_output=True, text=True)
    if listed.returncode == ExitCode.NOTHING_SELECTED:
        return set()
    if listed.returncode:
        why = listed.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ")
        raise InputError(f"cannot list the tests that the workflows should run: {why}")
    tests = [test for test in json.loads(listed.stdout)["tests"] if not test["disabled"]]
    return {
        Row(runner_named(runner, runners).name, suite)
        for test in tests
        for runner in test["runners"]
        for suite in test["suites"]
    }


def rows_to_run(root: Path, registered: Iterable[Row]) -> list[Row]:
    rows = sorted(row for row in registered if row.suite not in RUN_BY_HAND)
    needs = f"a suite other than {' and '.join(RUN_BY_HAND)}"
    if is_sglang_checkout(root):  # its shards install the commit, which is not built for the CPU
        rows = [row for row in rows if row.runner != CPU]
        needs += ", and a runner with GPUs"
    if not rows:
        raise InputError(f"the workflows would run nothing: give a test in registered/ {needs}")
    for name in (name for row in rows for name in row if not _PLAIN_NAME.fullmatch(name)):
        raise InputError(f"a workflow cannot name {name!r}; use only letters, digits and +._-")
    return rows
