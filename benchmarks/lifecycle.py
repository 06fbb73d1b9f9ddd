"""How quickly the harness starts, notices a ready server and clears up after SIGKILL.

Uses real SGLang on the CPU. Run with .venv/bin/python; takes about three minutes.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import COMMAND, Targets, server_log, start_run, wait_for

from harness.engines.log_lines import READY_LINE
from harness.runtime.host.local import is_alive

VARIANTS = {
    "TP2": "Variant(tp=2)",
    "TP2+DP2": "Variant(tp=2, dp=2)",
    "TP2+DP2+MTP": "Variant(tp=2, dp=2, mtp=MTP(steps=2))",
}


def median_seconds(argv: list[str]) -> float:
    times = []
    for _ in range(11):
        start = time.monotonic()
        subprocess.run(argv, check=True, capture_output=True)
        times.append(time.monotonic() - start)
    return statistics.median(times)


def measure_server(project: Path, variant: str, workers: int) -> tuple[float, float]:
    """Seconds from the ready line to the first test, and from SIGKILL to no process."""
    with start_run(project, variant, "time.sleep(600)", f"-n{workers}") as harness:
        try:
            wait_for(lambda: READY_LINE in server_log(project))
            ready_line = time.monotonic()
            wait_for((project / "ready").exists)
            lag_s = time.monotonic() - ready_line
            family = psutil.Process(harness.pid).children(recursive=True)
        finally:
            harness.kill()
        killed = time.monotonic()
    wait_for(lambda: not any(map(is_alive, family)), 60)
    return lag_s, time.monotonic() - killed


def main() -> None:
    targets = Targets()
    ours = median_seconds([COMMAND, "--help"])
    peer = median_seconds([sys.executable, "-m", "pytest", "--help"])
    targets.at_most(f"--help ({ours / peer:.2f} of pytest's)", ours, 0.5, "s")
    for (name, variant), workers in zip(VARIANTS.items(), (0, 0, 1), strict=True):
        with tempfile.TemporaryDirectory() as folder:
            lag_s, cleanup_s = measure_server(Path(folder), variant, workers)
        targets.at_most(f"{name}: ready line to first test", lag_s, 1.5, "s")
        targets.at_most(f"{name}: SIGKILL to no process (-n {workers})", cleanup_s, 10, "s")
    targets.exit()


if __name__ == "__main__":
    main()
