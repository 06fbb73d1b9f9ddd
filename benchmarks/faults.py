"""Seconds from a fault in real SGLang to the verdict, ours and that of SGLang's test helpers.

On the CPU; takes about ten minutes.   usage: faults.py [FAULT...]
"""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from common import Targets, server_log, start_run, wait_for

from harness.core.flags import parse_flags, render_flags
from harness.runtime.host.local import Command, ProcessTree
from harness.runtime.host.signals import Pidfd, signal_if

# Left alone, the helpers would wait out 600 s or more for some of these.
PEER_PATIENCE_S = 20
KEEPS_ASKING = "while True: server.generate('Hi', 1000, ignore_eos=True)"


@dataclass(frozen=True)
class Fault:
    variant: str
    category: str
    limit_s: float = 2
    victim: str = ""  # the end of a process title
    ending: int = signal.SIGKILL
    is_serving: bool = False
    fatal_line: str = ""
    args: tuple[str, ...] = ()


FAULTS = {
    "killed-rank": Fault("tp=2", "rank-died", victim="TP1", is_serving=True),
    "killed-replica": Fault("replicas=2", "rank-died", victim="DP1", is_serving=True),
    "stopped-in-service": Fault("tp=2", "stall", 10, "TP1", signal.SIGSTOP, is_serving=True),
    "stopped-in-start-up": Fault("tp=2", "stall", 10, "TP1", signal.SIGSTOP),
    "taken-port": Fault("", "port-in-use", fatal_line="ddress already in use"),
    "bad-flag": Fault("args=['--no-such']", "bad-config", fatal_line="unrecognized arguments"),
    # A rehearsal's weights are large enough to outweigh the drift of the host's free memory.
    "small-pool": Fault(
        "",
        "kv-pool-too-small",
        fatal_line="leave no GPU memory",
        args=("--rehearse", "--mem-fraction-static=0.001"),
    ),
}


def inject(fault: Fault, work: Path, log: Callable[[], str], port: int) -> float:
    """Cause the fault, or wait for it. Returns when it happened."""
    if fault.victim:
        victim = wait_for(lambda: find_process(f"sglang::scheduler_{fault.victim}"), 300)
        wait_for(lambda: not fault.is_serving or (work / "ready").exists(), 300)
        signal_if(Pidfd.is_our_descendant, victim.pid, fault.ending)
        return time.monotonic()
    with socket.socket() as squatter:
        if fault.category == "port-in-use":
            squatter.bind(("127.0.0.1", port))
        wait_for(lambda: fault.fatal_line in log(), 300)
    return time.monotonic()


def find_process(title: str) -> psutil.Process | None:
    time.sleep(0.1)
    with suppress(psutil.Error):
        family = psutil.Process().children(recursive=True)
        return next((process for process in family if title in process.cmdline()[:1]), None)
    return None


def measure_ours(fault: Fault, work: Path) -> tuple[float, str, Path]:
    def diagnosis() -> dict[str, str] | None:
        return json.loads((work / "out/results.json").read_text())["results"][0]["diagnosis"]

    args = ("--max-attempts=1", *fault.args)
    with start_run(work, f"Variant({fault.variant})", KEEPS_ASKING, *args) as harness:
        try:
            script = wait_for(lambda: next(work.glob("out/**/command.sh"), None))
            port = int(wait_for(lambda: re.search(r"--port (\d+)", script.read_text()))[1])
            began = inject(fault, work, lambda: server_log(work), port)
            category = wait_for(diagnosis, 120)["category"]
            return time.monotonic() - began, category, script
        finally:
            harness.terminate()


def measure_peer(fault: Fault, work: Path, script: Path) -> float | None:
    """The same launch. None if the helpers are still waiting when patience runs out."""
    words = shlex.split(script.read_text().splitlines()[1])
    at = words.index("-m")
    env = os.environ | dict(word.split("=", 1) for word in words[: at - 1])
    del env["CUDA_VISIBLE_DEVICES"]  # the helpers cannot read an empty one
    flags = parse_flags(words[at + 2 :])
    (model,), (port,) = flags.pop("--model-path"), flags.pop("--port")
    del flags["--host"], flags["--device"]
    # Else the helpers would try a failed test, or a failed offline launch, a second time.
    env |= {"SGLANG_TEST_MAX_RETRY": "0", "HF_HUB_OFFLINE": "0"}
    # Away from the ports that our own run has just left in TIME_WAIT.
    port = str(int(port) + 5)
    test = [words[at - 1], str(Path(__file__).with_name("fault_peer.py"))]
    argv = [*test, model, f"http://127.0.0.1:{port}", *render_flags(flags)]
    log = work / "peer.log"
    log.touch()
    (work / "ready").unlink(missing_ok=True)
    with contextlib.chdir(work), ProcessTree([Command(argv, env, log)]) as tree:
        began = inject(fault, work, lambda: log.read_text(errors="replace"), int(port))
        with suppress(TimeoutError):
            # Its report, not its exit: the clearing up is not timed for us either.
            wait_for(lambda: "\nFAILED (" in log.read_text() or tree.exit_codes(), PEER_PATIENCE_S)
            return time.monotonic() - began
    return None


def main() -> None:
    targets = Targets()
    for name in sys.argv[1:] or FAULTS:
        fault = FAULTS[name]
        with tempfile.TemporaryDirectory() as folder:
            seconds, category, script = measure_ours(fault, Path(folder))
            peer_s = measure_peer(fault, Path(folder), script)
        peer = f"{peer_s:.1f} s" if peer_s else f"nothing in {PEER_PATIENCE_S} s"
        targets.equal(name, category, fault.category)
        targets.at_most(f"{name} (SGLang's helpers: {peer})", seconds, fault.limit_s, "s")
    targets.exit()


if __name__ == "__main__":
    main()
