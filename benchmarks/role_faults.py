"""Kill or stop each role of a disaggregated tiny MoE under load, on real SGLang on the CPU.

usage: role_faults.py [VICTIM-killed | VICTIM-stopped ...]
Mooncake listens on every interface, so run this in a network namespace, as docs/safety.md shows.
"""

import json
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import Targets, start_run, wait_for
from faults import KEEPS_ASKING

from harness.core.locks import try_lock
from harness.runtime.host.local import is_alive, listening_ports

VARIANT = "Disaggregated(prefill=Variant(), decode=Variant())"
SIGNALS = {"killed": signal.SIGKILL, "stopped": signal.SIGSTOP}
# The role, the word in its first process's command, and the title of the victim under that.
VICTIMS = {
    "prefill-rank": ("prefill", "prefill", "sglang::scheduler"),
    "prefill-launcher": ("prefill", "prefill", None),
    "decode-rank": ("decode", "decode", "sglang::scheduler"),
    "decode-launcher": ("decode", "decode", None),
    "router": ("router", "sglang::router", None),
}
LIMIT_S = 10


def find_victim(family: list[psutil.Process], word: str, title: str | None) -> psutil.Process:
    first = next(process for process in family if word in process.cmdline())
    if not title:
        return first
    return next(child for child in first.children() if title in child.cmdline()[0])


def measure(victim: str, fault: str, work: Path, targets: Targets) -> None:
    def diagnosis() -> dict[str, str] | None:
        return json.loads((work / "out/results.json").read_text())["results"][0]["diagnosis"]

    role, word, title = VICTIMS[victim]
    with start_run(work, VARIANT, KEEPS_ASKING, f"--lease-dir={work / 'leases'}") as harness:
        try:
            wait_for((work / "ready").exists, 600)
            time.sleep(1)
            family = psutil.Process(harness.pid).children(recursive=True)
            ports = {port for process in family for port in listening_ports(process)}
            find_victim(family, word, title).send_signal(SIGNALS[fault])
            began = time.monotonic()
            found = wait_for(diagnosis, 300)
            verdict_s = time.monotonic() - began
            harness.wait(300)
            exit_s = time.monotonic() - began
        finally:
            harness.terminate()
    name = f"{victim} {fault} ({found['category']})"
    targets.equal(f"{name}: role", found["role"], role)
    targets.at_most(f"{name}: verdict, with the exit after {exit_s:.1f} s", verdict_s, LIMIT_S, "s")
    listening = {c.laddr.port for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN}
    held = [path for path in work.glob("leases/*.lock") if not try_lock(path)]
    left = sum(map(is_alive, family)), len(ports & listening), len(held)
    targets.equal(f"{name}: processes, ports (of {len(ports)}) and leases left", left, (0, 0, 0))


def main() -> None:
    targets = Targets()
    for name in sys.argv[1:] or [f"{victim}-{fault}" for fault in SIGNALS for victim in VICTIMS]:
        victim, _, fault = name.rpartition("-")
        with tempfile.TemporaryDirectory() as folder:
            measure(victim, fault, Path(folder), targets)
    targets.exit()


if __name__ == "__main__":
    main()
