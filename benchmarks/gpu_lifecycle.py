"""Two runs want one real GPU, and the first is killed. Needs SGLang in this Python.

usage: gpu_lifecycle.py WORK_DIR MODEL [SERVER_FLAG...]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
from common import GPU_TEST, Targets, wait_for

from harness.runtime.host.gpus import visible_gpus
from harness.runtime.host.local import is_alive

HOLDS = """
def test_holds(server):
    Path("ready").touch()
    while not Path("go").exists():
        checks.generates(server)
"""
START_S = 240


def start(name: str) -> subprocess.Popen[bytes]:
    with Path(f"{name}.log").open("w") as log:
        argv = [sys.executable, "-m", "harness", "run", "test_holds.py", f"--out={name}"]
        return subprocess.Popen(argv, stdout=log, stderr=log)


def hand_over(targets: Targets, first: subprocess.Popen[bytes]) -> None:
    gpu = visible_gpus()[0]
    wait_for(lambda: "waiting for 1 GPU" in Path("second.log").read_text(), 30)
    targets.equal("servers of the waiting run", len(list(Path("second").rglob("server.log"))), 0)
    family, held_gib = psutil.Process(first.pid).children(recursive=True), gpu.used_gib()
    first.kill()
    killed = time.monotonic()
    Path("go").touch()
    wait_for(lambda: not any(map(is_alive, family)) and gpu.used_gib() < 2, 60)
    what = f"SIGKILL to no process, and {held_gib:.0f} GiB back"
    targets.at_most(what, time.monotonic() - killed, 10, "s")


def main(work: Path, model: str, flags: list[str]) -> None:
    work.mkdir(parents=True)
    os.chdir(work)
    Path("test_holds.py").write_text(
        GPU_TEST.format(model=model, flags=flags, fraction=0.8) + HOLDS
    )
    targets, runs = Targets(), [start("first")]
    try:
        wait_for(lambda: Path("ready").exists() or runs[0].poll() is not None, START_S)
        runs += [start("second")]
        hand_over(targets, runs[0])
        targets.equal("the second run's exit code", runs[1].wait(START_S), 0)
    finally:
        for run in runs:
            run.kill()
    (killed,) = json.loads(Path("first/results.json").read_text())["results"]
    targets.equal("the killed run's result", killed["outcome"], "error")
    targets.exit()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
