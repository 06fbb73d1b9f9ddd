"""`doctor` on a real GPU: how long it takes, and whether it names a process that holds memory."""

import json
import subprocess
import sys
import time

from common import COMMAND, Targets, wait_for

from harness.runtime.host.gpus import visible_gpus
from harness.runtime.nodes import memory_filler_process

HELD_GIB = 8


def doctor() -> tuple[float, dict[str, dict]]:
    start = time.monotonic()
    done = subprocess.run([COMMAND, "doctor", "--json"], capture_output=True, timeout=60)
    findings = json.loads(done.stdout)["findings"]
    return time.monotonic() - start, {finding["id"]: finding for finding in findings}


if __name__ == "__main__":
    if not (gpus := visible_gpus()):
        sys.exit("this benchmark needs a GPU")
    targets, (seconds, idle) = Targets(), doctor()
    targets.at_most("doctor on an idle machine", seconds, 3, "s")
    targets.equal("its errors", [id for id in idle if idle[id]["severity"] == "error"], [])
    print("unknown:", {id: f["message"] for id, f in idle.items() if f["severity"] == "unknown"})

    leave_gib = gpus[0].used_and_free_gib()[1] - HELD_GIB
    holder = subprocess.Popen([sys.executable, memory_filler_process.__file__, "1", str(leave_gib)])
    try:
        wait_for(lambda: gpus[0].used_gib() > HELD_GIB - 1, 60)
        seconds, busy = doctor()
    finally:
        holder.kill()
    print(finding := busy.get("gpu-busy"))
    targets.at_most("doctor on a busy one", seconds, 3, "s")
    targets.equal("it names the holder", f"(pid {holder.pid}," in json.dumps(finding), True)
    targets.exit()
