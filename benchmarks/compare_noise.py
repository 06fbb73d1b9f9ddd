"""Record how much real SGLang's step times vary from start to start, for compare_rates.py.

usage: compare_noise.py NAME ID [OPTION of compare...]

Run it in a project. It compares the launch with itself, and stores each counted start under NAME
in compare_noise.json.
"""

import json
import subprocess
import sys
from pathlib import Path

from common import Targets

RECORDED = Path(__file__).with_suffix(".json")


def main(name: str, args: list[str]) -> None:
    # So small a tolerance keeps it from stopping at "same".
    argv = [sys.executable, "-m", "harness", "compare", "--json", "--tolerance=0.001", *args]
    found = json.loads(subprocess.run(argv, stdout=subprocess.PIPE).stdout)
    judged = [metric["name"] for metric in found["metrics"] if metric["verdict"]]
    starts = [start["metrics"] for start in found["starts"] if not start["warm_up"]]
    recorded = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    recorded[name] = {metric: [start[metric] for start in starts] for metric in judged}
    RECORDED.write_text(json.dumps(recorded, indent=1) + "\n")
    targets = Targets()
    is_different = found["verdict"] not in ("same", "unclear")
    targets.equal(f"equal sides differ after {len(starts)} starts", is_different, False)
    targets.exit()


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
