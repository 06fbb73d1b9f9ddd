"""How long `plan` and `audit` take, from the shell's point of view."""

import statistics
import subprocess
import time
from pathlib import Path

from common import COMMAND, Targets

RUNS = 7
REPO = Path(__file__).parent.parent
INCIDENT = (
    "plan --model zai-org/GLM-5.1-FP8 --runner 8-gpu-b200 --engine-version 0.5.12"
    " -- --tp 8 --dp 8 --enable-dp-attention --mem-fraction-static 0.85"
)
FROM_A_FILE = "plan --model registered/1-gpu-models/qwen-30g --runner 1-gpu-h200"


def median_s(words: str) -> float:
    def once() -> float:
        start = time.monotonic()
        subprocess.run([COMMAND, *words.split()], cwd=REPO, stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - start

    return statistics.median(once() for _ in range(RUNS))


if __name__ == "__main__":
    targets = Targets()
    targets.at_most("plan of a shipped model", median_s(INCIDENT), 1, "s")
    targets.at_most("plan of a config on disk", median_s(FROM_A_FILE), 1, "s")
    targets.at_most("audit of registered/", median_s("audit"), 10, "s")
    targets.exit()
