"""Whether a real run's phases add up to the time for which its lease was really held.

The lease's locks are watched from outside, in /proc/locks, while SGLang serves the smoke suite.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import Targets

POLL_S = 0.01
MAX_ERROR_PERCENT = 2


def is_held(folder: Path) -> bool:
    """Every lease has a block of ports."""
    held = {
        line.split()[-3].rpartition(":")[2] for line in Path("/proc/locks").read_text().splitlines()
    }
    return any(str(lock.stat().st_ino) in held for lock in folder.glob("port*.lock"))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        leases, out = Path(scratch, "leases"), Path(scratch, "out")
        argv = [
            sys.executable,
            "-m",
            "harness",
            "run",
            "--suite=smoke",
            "--runner=cpu",
            f"--out={out}",
        ]
        env = os.environ | {"MOE_HARNESS_LEASE_DIR": str(leases)}
        held_s, looked_at = 0.0, time.monotonic()
        with subprocess.Popen(argv, env=env, stdout=subprocess.DEVNULL) as run:
            while run.poll() is None:
                time.sleep(POLL_S)
                now = time.monotonic()
                held_s += (now - looked_at) * is_held(leases)
                looked_at = now
        recorded = json.loads((out / "results.json").read_text())["leases"].values()
    for lease in recorded:
        print(lease["launch"], lease["phases_s"])
    phases_s = sum(sum(lease["phases_s"].values()) for lease in recorded)
    print(f"the locks were held for {held_s:.2f} s, and the phases add up to {phases_s:.2f} s")
    targets = Targets()
    targets.at_most("their difference", 100 * abs(phases_s / held_s - 1), MAX_ERROR_PERCENT, "%")
    targets.exit()


if __name__ == "__main__":
    main()
