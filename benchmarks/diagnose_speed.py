"""How fast `diagnose` reads, on one core, logs built from the real ones in tests/data/logs."""

import gzip
import os
import subprocess
import tempfile
import textwrap
import time
from pathlib import Path

from common import COMMAND, Targets

LOGS = sorted(Path(__file__).parent.parent.glob("tests/data/logs/*.log.gz"))
MB = 10**6
FRAMES = '  File "/venv/sglang/srt/managers/scheduler.py", line 7, in run_batch\n    step()\n' * 8
TRACEBACK = f"Traceback (most recent call last):\n{FRAMES}"
BATCH = "[2026-05-01 10:00:00 TP0] Decode batch, #running-req: 1\n"
TRACEBACKS = {
    "plain": f"{TRACEBACK}KeyError: 7\n",
    "survived, with a bare class": f"{TRACEBACK}anyio.EndOfStream\n{BATCH}",
    "known": f"{TRACEBACK}torch.OutOfMemoryError: CUDA out of memory.\n",
    "as vLLM logs them": textwrap.indent(
        f"Request failed.\n{TRACEBACK}KeyError: 7\n", "ERROR 05-01 10:00:00 [core.py:7] "
    ),
}


def build_log(path: Path, parts: list[Path], size_mb: int) -> None:
    text = b"".join(gzip.decompress(part.read_bytes()) for part in parts)
    with path.open("wb") as file:
        while file.tell() < size_mb * MB:
            file.write(text)


def measure(*argv: str) -> tuple[float, float]:
    """The best seconds of three runs, and the peak resident megabytes."""
    runs = []
    for _ in range(3):
        start = time.monotonic()
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 1):
            raise RuntimeError(f"{argv} failed")
        runs.append((time.monotonic() - start, usage.ru_maxrss * 1024 / MB))
    return min(seconds for seconds, _ in runs), max(peak for _, peak in runs)


def main() -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    targets = Targets()
    mixes = {"all logs": LOGS, "healthy logs": [log for log in LOGS if "healthy" in log.name]}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "big.log")
        for name, parts in mixes.items():
            build_log(log, parts, 100)
            small_s, _ = measure(COMMAND, "diagnose", str(log))
            build_log(log, parts, 1000)
            large_s, peak_mb = measure(COMMAND, "diagnose", str(log))
            grep_s, _ = measure("grep", "-cEi", "error|out of memory|timeout", str(log))
            speed = log.stat().st_size / MB / large_s
            targets.at_least(f"{name}, 1 GB ({grep_s / large_s:.2f} of grep)", speed, 200, "MB/s")
            targets.at_most(f"{name}: peak memory", peak_mb, 200, "MB")
            targets.at_most(f"{name}: ten times the log", large_s / small_s, 10, "times the time")
        for name, text in TRACEBACKS.items():
            log.write_text(text * 10_000)
            small_s, _ = measure(COMMAND, "diagnose", str(log))
            with log.open("a") as file:
                file.writelines([text] * 90_000)
            large_s, peak_mb = measure(COMMAND, "diagnose", str(log))
            label = f"100,000 tracebacks, {name} ({large_s:.1f} s, {peak_mb:.0f} MB)"
            targets.at_most(label, large_s / small_s, 12, "times the time of 10,000")
    targets.exit()


if __name__ == "__main__":
    main()
