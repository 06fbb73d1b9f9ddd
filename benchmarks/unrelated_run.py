"""What the installed plugin costs a pytest run that has no registered test.

The peer is the same run with `-p no:moe-harness`. usage: unrelated_run.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import Targets, cpu_seconds

PAIRS = 15
PYTEST = [sys.executable, "-m", "pytest", "-q"]
# Other plugins would add to both sides, and so make the ratio look better.
ONLY_OURS = ["-p", "no:hypothesispytest", "-p", "no:anyio"]
WITHOUT_OURS = ["-p", "no:moe-harness"]


def cpu_seconds_of(argv: list[str], project: str) -> float:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    before = cpu_seconds()
    subprocess.run(argv, cwd=project, env=env, stdout=subprocess.DEVNULL, check=True)
    return cpu_seconds() - before


def extra_percent(argv: list[str], project: str) -> float:
    """The two runs take turns, so that a change in the machine's load affects both."""
    ratios = [
        cpu_seconds_of(argv, project) / cpu_seconds_of([*argv, *WITHOUT_OURS], project)
        for _ in range(PAIRS)
    ]
    return 100 * (statistics.median(ratios) - 1)


def main() -> None:
    targets = Targets()
    with tempfile.TemporaryDirectory() as project:
        Path(project, "test_other.py").write_text("def test_other():\n    pass\n")
        for name, flags in {"pytest": [], "pytest -n 2": ["-n2"]}.items():
            extra = extra_percent([*PYTEST, *ONLY_OURS, *flags], project)
            targets.at_most(f"{name}: more CPU time with the plugin", extra, 10, "%")
    targets.exit()


if __name__ == "__main__":
    main()
