"""The expert-parallel kernels on one real GPU. This Python needs torch and cuda-core.

usage: gpu_ep.py WORK_DIR [PART...]     the parts are the functions in PARTS; all unless given
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from common import Targets

from harness.ep.ranks.build import kernel_names

HERE = Path(__file__).resolve().parent
WAYS = {"8 streams": ["--streams"], "8 processes": []}
SOAK_ROUNDS = 10_000
FAULTS = {
    "missing-rank:2:dispatch": ("ep-timeout", 2),
    "dropped-signal:5:combine": ("ep-timeout", 5),
    "flipped-bit:3:dispatch": ("accuracy", 3),
}
MORE_FAULTS = {
    "missing-rank:0:all-reduce": ("ep-timeout", 0),
    "dropped-signal:7:dispatch --mode=graph": ("ep-timeout", 7),
    "flipped-bit:6:combine --mode=low-latency": ("accuracy", 6),
}
SANITIZED_PYTHON = """#!/bin/sh
[ "$1" = - ] && exec {python} "$@"
export PYTORCH_NO_CUDA_MEMORY_CACHING=1  # or an overrun would stay inside torch's pool
exec compute-sanitizer --tool memcheck --report-api-errors no {filters} {python} "$@"
"""


def ep(*args: str) -> Any:
    argv = [sys.executable, "-m", "harness", "ep", *args, "--json"]
    if not (output := subprocess.run(argv, stdout=subprocess.PIPE).stdout):
        sys.exit(f"{shlex.join(argv)} gave no result")
    return json.loads(output)


def passes(targets: Targets, what: str, *args: str) -> Any:
    outcome = ep(*args)
    cases = " + ".join(str(tally["run"]) for tally in outcome["tallies"])
    what += f" ({f'{cases} cases, ' if cases else ''}{outcome['seconds']} s)"
    targets.equal(what, outcome["diagnosis"]["summary"], "nothing failed")
    return outcome


def suite(targets: Targets) -> None:
    for way, flags in WAYS.items():
        outcome = passes(targets, f"the suite, {way}", "check", *flags)
        targets.at_most("its answer", outcome["seconds"], 60, "s")
    passes(targets, "the suite, 3 and 7 streams", "check", "--streams", "--ranks=3,7")


def soak(targets: Targets) -> None:
    for way, flags in WAYS.items():
        small = ("--ranks=8", "--tokens=128", f"--repeat={SOAK_ROUNDS}")
        passes(targets, f"the soak, {way}", "check", *flags, *small)
    # Nothing but graphs has run when the first rank is made late.
    passes(targets, "the soak, graphs alone", "check", "--streams", "--mode=graph", "--repeat=50")


def faults(targets: Targets) -> None:
    for way, flags in WAYS.items():
        for fault, wanted in (FAULTS | MORE_FAULTS if flags else FAULTS).items():
            args = ("--tokens=128", "--timeout=2", "--inject", *fault.split())
            diagnosis = ep("check", *flags, *args)["diagnosis"]
            targets.equal(f"{fault}, {way}", (diagnosis["category"], diagnosis["rank"]), wanted)
            print(f"          {diagnosis['summary']}")


def memcheck(targets: Targets) -> None:
    python = Path("sanitized-python").absolute()
    filters = " ".join(f"--kernel-name kne={kernel}" for kernel in kernel_names())
    python.write_text(SANITIZED_PYTHON.format(python=shlex.quote(sys.executable), filters=filters))
    python.chmod(0o755)
    # Rows that end inside a warp, and more tokens than the layout takes in one pass.
    shape = ("--tokens=1025", "--hidden=1152", "--experts=64")
    flags = (f"--engine-python={python}", "--streams", "--timeout=60", "--stall=120", *shape)
    # The bench is for `push`. Under the tool, its long queue of low-latency graphs stalls.
    runs = {"check": ["--repeat=20"], "bench": ["--ranks=2", "--tokens=16", "--mode=bf16"]}
    for task, more in runs.items():
        outcome = passes(targets, f"{task} under memcheck", task, *flags, *more)
        last_line = Path(outcome["evidence"], "server.log").read_text().splitlines()[-1]
        targets.equal("it says", last_line.strip("= "), "ERROR SUMMARY: 0 errors")


def speed(targets: Targets) -> None:
    rates = passes(targets, "bench, 8 streams", "bench", "--streams")["rates"]
    peer = json.loads(subprocess.check_output([sys.executable, HERE / "ep_peer.py"]))
    pairs = [pair["gbps"] for pair in rates["pairs"]]
    print(f"the copy: {rates['copy_gbps']:g} GB/s; pairs: {min(pairs):g} to {max(pairs):g}")
    for rate in rates["operations"]:
        (hbm,), operation, mode = rate["links"], rate["operation"], rate["mode"]
        share = hbm["gbps"] / rates["copy_gbps"]
        what = f"{mode} {operation}, {hbm['bytes'] / 1e6:.0f} MB in {rate['latency_us']:g} us"
        if mode == "bf16":
            targets.at_least(what, 100 * share, 80, "% of the copy")
            print(
                "          PyTorch, us:",
                {way: round(s * 1e6) for way, s in peer[operation].items()},
            )
        elif mode == "low-latency":
            targets.at_most(what, 1 / share, 2.5, "times its floor")
        else:
            print(f"        {what}: {share:.0%} of the copy")


def nccl(targets: Targets) -> None:
    passes(targets, "the suite on NCCL", "check", "--backend=torch", "--tokens=128")


def deepep(targets: Targets) -> None:
    """Needs DeepEP 2. On one GPU, ElasticBuffer also needs NCCL 2.30 or newer."""
    for backend in ("deepep", "deepep-elastic"):
        passes(targets, f"the suite on {backend}", "check", f"--backend={backend}", "--tokens=128")


PARTS = {part.__name__: part for part in (suite, speed, faults, soak, memcheck, nccl, deepep)}

if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    os.chdir(sys.argv[1])
    targets = Targets()
    for name in sys.argv[2:] or PARTS:
        PARTS[name](targets)
    targets.exit()
