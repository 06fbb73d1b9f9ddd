"""The planner's weights and pools, against those of solo mode on one real H200.

usage: plan_against_solo.py predict WORK_DIR      needs no GPU; writes solo-predictions.json
       plan_against_solo.py measure WORK_DIR [NAME...]

Commit the predictions first. `measure` takes the logs that gpu_solo.py left in WORK_DIR. It starts
each other launch, and stops it once its pools are allocated.
"""

import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from common import Targets, wait_for
from solo_launches import PLANNED, RUNNER, Launch, enter_project, file_of

from harness.core.flags import render_flags
from harness.engines.command import fraction_flags, layout_flags
from harness.engines.logged_sizes import weights_and_pools_gib

PREDICTIONS = Path(__file__).resolve().with_name("solo-predictions.json")
HARNESS = (sys.executable, "-m", "harness")
ENGINE_VERSION = "0.5.17"
END_OF_THE_POOLS = "solo patch in use: end of the pools"


def predict(launch: Launch) -> dict[str, float]:
    variant = launch.variant
    flags = render_flags(layout_flags(variant) | fraction_flags(variant.mem_fraction))
    argv = [*HARNESS, "plan", "--json", f"--model={launch.model}", f"--runner={RUNNER}"]
    argv += [
        f"--engine-version={ENGINE_VERSION}",
        "--",
        *flags,
        *launch.engine_flags,
        *variant.args,
    ]
    terms = json.loads(subprocess.run(argv, stdout=subprocess.PIPE).stdout)["terms"]
    # SGLang logs a draft's own embedding with its weights, and the request table with the pools.
    pools = [term for term in terms if term["kind"] == "kv" or term["name"] == "request table"]
    weights = [term for term in terms if term["phase"] == "loading" and term not in pools]
    return {"weights_gib": total_gib(weights), "pools_gib": total_gib(pools)}


def total_gib(terms: list[Any]) -> float:
    return round(sum(term["gib"] for term in terms), 2)


def log_of(name: str) -> str:
    return "".join(path.read_text(errors="replace") for path in Path(name).glob("**/server.log"))


def start_until_the_pools(name: str) -> None:
    with subprocess.Popen([*HARNESS, "run", "--solo", file_of(name), f"--out={name}"]) as run:
        try:
            wait_for(lambda: END_OF_THE_POOLS in log_of(name) or run.poll() is not None, 120)
        finally:
            run.send_signal(signal.SIGINT)


def measure(names: list[str]) -> None:
    predictions, targets = json.loads(PREDICTIONS.read_text()), Targets()
    for name in names or predictions:
        if not log_of(name):
            start_until_the_pools(name)
        weights, pools = weights_and_pools_gib(log_of(name).splitlines())
        targets.equal(f"{name} came as far as its pools", bool(pools), True)
        if weights and pools:
            planned = predictions[name]
            off = 100 * abs(planned["weights_gib"] / weights - 1)
            targets.at_most(f"weights: {planned['weights_gib']} for {weights}", off, 1, "%")
            off_gib = abs(planned["pools_gib"] - pools)
            targets.at_most(f"pools: {planned['pools_gib']} for {pools}", off_gib, 0.5, "GiB")
    targets.exit()


def main(step: str, work: Path, names: list[str]) -> None:
    enter_project(work)
    if step == "measure":
        measure(names)
        return
    predictions = {name: predict(launch) for name, launch in PLANNED.items()}
    PREDICTIONS.write_text(json.dumps(predictions, indent=2) + "\n")


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("predict", "measure"):
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
