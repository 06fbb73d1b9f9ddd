"""Real OOMs and a real NCCL hang, on one GPU. Needs SGLang and torch in this Python.

usage: gpu_faults.py WORK_DIR MODEL [SERVER_FLAG...]     for a model that fills a third of the GPU
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from common import GPU_TEST, Targets

GENERATES = "def test_generates(server): checks.generates(server)"
# Another process takes the headroom of a server that is up, and then the load comes.
OVERLOADS = """
from harness.runtime.host.gpus import visible_gpus
from harness.runtime.nodes.memory_filler import hold_memory

def test_overloads(server):
    with hold_memory(visible_gpus(), 0.1, Path("ballast.log"), []):
        checks.peak_load(server)
"""
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


def harness(*args: str) -> str:
    start = time.monotonic()
    argv = [sys.executable, "-m", "harness", *args]
    result = subprocess.run(argv, stdout=subprocess.PIPE, text=True, timeout=240)
    print(f"{args[0]} exited with {result.returncode} after {time.monotonic() - start:.0f} s")
    return result.stdout


def report_of(command: str, *args: str) -> Any:
    return json.loads(harness(command, "--json", *args))


def result_of(test: str) -> Any:
    print(harness("run", f"registered/{test}.py"))
    (result,) = json.loads(Path("out/results.json").read_text())["results"]
    return result


def check_oom_in_service(targets: Targets) -> None:
    result = result_of("test_overload")
    targets.equal("no headroom under load", result["diagnosis"]["category"], "gpu-oom")
    targets.equal("it was serving", "while serving" in result["message"], True)


def check_oom(targets: Targets) -> None:
    result = result_of("test_oom")
    targets.equal("too high a fraction", result["diagnosis"]["category"], "gpu-oom")
    evidence = f"out/{result['attempt']}"
    targets.equal("repro of the evidence", report_of("repro", evidence)["reproduced"], True)
    targets.equal(
        "repro of the log", report_of("repro", f"{evidence}/server.log")["reproduced"], True
    )
    smaller = report_of("repro", evidence, "--mem-fraction-static=0.7", "--free-gib=36")
    targets.equal("with memory held back", smaller["diagnosis"]["category"], "kv-pool-too-small")


def check_hang(targets: Targets, timeout_s: int, stall_s: int, category: str) -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4", "--standalone"]
    job = [str(Path(__file__).with_name("nccl_hang_job.py")), str(timeout_s)]
    report = report_of(
        "watch", f"--stall={stall_s}", "--", *torchrun, "--local-addr=127.0.0.1", *job
    )
    found = report["diagnosis"]["category"], [suspect["rank"] for suspect in report["suspects"]]
    targets.equal(f"NCCL timeout {timeout_s} s, stall {stall_s} s", found, (category, [2]))


def main(work: Path, model: str, flags: list[str]) -> None:
    (work / "registered").mkdir(parents=True)
    for name, fraction, body in [("oom", 0.995, GENERATES), ("overload", 0.8, OVERLOADS)]:
        header = GPU_TEST.format(model=model, flags=flags, fraction=fraction)
        (work / f"registered/test_{name}.py").write_text(header + body)
    os.chdir(work)
    os.environ.update(LOOPBACK)
    targets = Targets()
    check_hang(targets, timeout_s=10, stall_s=60, category="collective-timeout")
    check_hang(targets, timeout_s=90, stall_s=8, category="stall")
    check_oom(targets)
    check_oom_in_service(targets)
    targets.exit()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
