"""`tune` on one real H100 or H200, with a 30 GiB Qwen3-MoE of dummy weights. Needs SGLang here.

usage: gpu_tune.py WORK_DIR     five starts or so; the lock file stays in WORK_DIR
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from common import Targets

MODELS = "registered/1-gpu-models"
MARGIN_GIB = 2
FREE_GIB = 50


def harness(*args: str) -> subprocess.CompletedProcess[str]:
    argv = [sys.executable, "-m", "harness", *args]
    return subprocess.run(argv, stdout=subprocess.PIPE, text=True)


def tuned(targets: Targets, what: str, *args: str) -> Any:
    if not (report := harness("tune", "--json", *args).stdout):
        sys.exit(f"{what}: tune gave no result")
    (tuning,) = json.loads(report)["launches"]
    targets.equal(what, tuning["result"], "tuned")
    if not tuning["fraction"]:
        targets.exit()
    targets.at_most(f"{what}, starts", tuning["starts"], 3, "starts")
    off_gib = abs(tuning["headroom_gib"] - MARGIN_GIB)
    targets.at_most(f"{what}, headroom from the margin at {tuning['fraction']}", off_gib, 1, "GiB")
    return tuning["fraction"]


def check_rerun(targets: Targets, fraction: float) -> None:
    targets.equal("a run under the load, exit code", harness("run", "--out=rerun").returncode, 0)
    (attempt,) = json.loads(Path("rerun/results.json").read_text())["attempts"].values()
    targets.equal("its fraction", attempt["fraction"], {"value": fraction, "source": "lock file"})
    off_gib = abs(attempt["least_headroom_gib"] - MARGIN_GIB)
    targets.at_most("its headroom from the margin", off_gib, 1, "GiB")


def main(work: Path) -> None:
    shutil.copytree(Path(__file__).resolve().parent.parent / MODELS, work / MODELS)
    os.chdir(work)
    Path("pytest.ini").touch()  # makes this folder the project's root, wherever it lies

    targets = Targets()
    fraction = tuned(targets, "the whole GPU")
    print(next(Path("runners").glob("*.lock.toml")).read_text(), flush=True)
    check_rerun(targets, fraction)
    held_back = tuned(targets, f"{FREE_GIB} GiB of it", f"--free-gib={FREE_GIB}")
    targets.equal("less memory gives a lower fraction", held_back < fraction, True)
    targets.exit()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
