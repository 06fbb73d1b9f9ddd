"""Whether the time of `run` grows in step with its number of tests.

The peer is bare pytest on as many tests. usage: many_tests.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import COMMAND, Targets, cpu_seconds

REPEATS = 3
TESTS = """
import pytest
from harness import *

pytestmark = {registration}

@pytest.mark.parametrize("n", range({count}))
def test_empty(n):
    pass
"""
REGISTRATION = 'register(Model(TINY_MOE), runners=["cpu"], suite="bench")'
RUN = [COMMAND, "run", "--runner=cpu"]
BARE_PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:moe-harness"]


def seconds(argv: list[str], count: int, registration: str = REGISTRATION) -> tuple[float, float]:
    """On the clock and on the CPU, the least of several runs."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pytest.ini").touch()
        Path(folder, "registered").mkdir()
        source = TESTS.format(count=count, registration=registration)
        Path(folder, "registered/test_many.py").write_text(source)
        for _ in range(REPEATS):
            start, cpu_before = time.monotonic(), cpu_seconds()
            output = subprocess.check_output(argv, cwd=folder, text=True)
            times.append((time.monotonic() - start, cpu_seconds() - cpu_before))
            assert f"{count} passed" in output.splitlines()[-1]
    clock, cpu = zip(*times, strict=True)
    return min(clock), min(cpu)


def main() -> None:
    targets = Targets()
    for name, argv in {"run": RUN, "run -n 2": [*RUN, "-n2"]}.items():
        (few_s, _), (many_s, _) = seconds(argv, 400), seconds(argv, 4000)
        what = f"{name}: 4,000 tests ({many_s:.1f} s) against 400 ({few_s:.1f} s)"
        targets.at_most(what, many_s / few_s, 12, "times")
    (_, few_s), (_, many_s) = seconds(RUN, 100), seconds(RUN, 600)
    targets.at_most("run: CPU time of 600 tests against 100", many_s / few_s, 6, "times")
    print(f"bare pytest: 4,000 tests take {seconds(BARE_PYTEST, 4000, '[]')[0]:.1f} s")
    targets.exit()


if __name__ == "__main__":
    main()
