"""Strike runs at seeded moments, and hold what is left to the promises in soak/promises.py.

Each trial has its own pid namespace, small disk and loopback, so this needs `unshare`, `setpriv`,
user namespaces and `ip`. A trial that passes its workload's cap on memory is ended. Workloads run
one after another. Nothing leaves the machine, so run scripts/quickstart first for the CPU engine.
A trial that breaks a promise keeps its folder, and the command that repeats it is printed.
"""

import argparse
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import psutil
from common import Targets
from soak.isolation import GIB, run_isolated
from soak.promises import PROMISES
from soak.trial import FAULTS, Script, Trial
from soak.workloads import WORKLOADS

STRUCK_RUNS = {"stand-in": 162, "gloo": 18, "sglang": 24}
LOADED_RUNS = {"sglang": 6, "gloo": 4, "stand-in": 40}
CORES = len(os.sched_getaffinity(0))
MEMORY_PROMISE = "memory_stays_under_the_cap"


def perform(script: Script, folder: Path) -> dict:
    trial, started = Trial(script, folder), time.monotonic()
    trial.run()
    ended, began = time.monotonic(), [at for at, _ in trial.journal("began").values()]
    first_test = min(began, default=ended)
    broken = {promise.__name__: list(promise(trial)) for promise in PROMISES}
    if any(broken.values()):
        shutil.copytree(trial.disk, folder / "kept", ignore=shutil.ignore_patterns("tmp", "*.pipe"))
    return {
        "was_struck": trial.struck_at is not None,
        "victim": trial.victim,
        "exit_code": trial.exit_code,
        "start_up_s": first_test - started,
        "tests_s": ended - first_test,
        "broken": {name: ways for name, ways in broken.items() if ways},
    }


def in_a_namespace(script: Script) -> dict:
    folder, cap_gib = Path(tempfile.mkdtemp(prefix="soak-")), cap_that_fits(script.workload)
    argv = [sys.executable, __file__, "--trial", json.dumps(asdict(script))]
    with (folder / "command").open("w") as file:  # should the machine go down, this says what ran
        print(shlex.join(argv), file=file, flush=True)
        os.fsync(file.fileno())
    run = run_isolated([*argv, "--folder", folder], cap_gib)
    if run.over_the_cap:
        outcome = {"victim": "unknown", "exit_code": None, "was_struck": False}
        outcome["broken"] = {MEMORY_PROMISE: [run.over_the_cap]}
    else:
        outcome = json.loads(run.output)
    if outcome["broken"]:
        print(
            f"{folder}: {outcome['victim']}: {outcome['broken']}\n  {shlex.join(argv)}", flush=True
        )
    else:
        shutil.rmtree(folder)
    return outcome | {"peak_gib": run.peak_gib}


def cap_that_fits(workload: str) -> float:
    """A cap above the free memory would protect nothing."""
    return min(WORKLOADS[workload].memory_cap_gib, 0.8 * psutil.virtual_memory().available / GIB)


def run_all(
    run_one: Callable[[Script], dict], workload: str, scripts: Sequence[Script], jobs: int
) -> list[dict]:
    """Side by side, as many as have room for their caps in half of the free memory."""
    cap_gib = WORKLOADS[workload].memory_cap_gib
    room = int(psutil.virtual_memory().available / GIB / 2 / cap_gib)
    jobs = max(1, min(jobs, room))
    print(f"{workload}: {len(scripts)} runs, {jobs} at a time", flush=True)
    with ThreadPoolExecutor(jobs) as pool:
        outcomes = list(pool.map(run_one, scripts))
    peak_gib = max(outcome["peak_gib"] for outcome in outcomes)
    print(f"{workload}: the largest held {peak_gib:.2f} GiB, of {cap_gib:g} allowed", flush=True)
    return outcomes


def struck(script: Script) -> dict:
    """A run that ends before its fault does not count, and is struck sooner."""
    while not (outcome := in_a_namespace(script))["was_struck"] and not outcome["broken"]:
        script = replace(script, delay_s=script.delay_s / 2)
    return outcome


def scripts_for(workload: str, count: int, seed: int) -> Iterator[Script]:
    """Every fault equally often, with and without xdist, at any moment of a healthy run."""
    healthy = {n: in_a_namespace(Script(workload, "", uses_xdist=n)) for n in (False, True)}
    if any(outcome["broken"] for outcome in healthy.values()):
        sys.exit(f"{workload} breaks a promise with no fault at all")
    for number in range(count):
        draw = random.Random(name := f"{seed} {workload} {number}")
        uses_xdist, is_late = bool(number // len(FAULTS) % 2), draw.random() < 0.65
        yield Script(
            workload,
            name,
            FAULTS[number % len(FAULTS)],
            uses_xdist,
            uses_plain_pytest=draw.random() < 0.25,
            delay_s=draw.random() * healthy[uses_xdist]["tests_s" if is_late else "start_up_s"],
            waits_for_a_test=is_late,
        )


@contextmanager
def busy_cores() -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(CORES)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()


def judge(targets: Targets, what: str, outcomes: Sequence[dict]) -> None:
    print(f"{what}: exit codes {dict(Counter(outcome['exit_code'] for outcome in outcomes))}")
    for name in (*(promise.__name__ for promise in PROMISES), MEMORY_PROMISE):
        broken = sum(name in outcome["broken"] for outcome in outcomes)
        targets.equal(f"{name.replace('_', ' ')}, broken in {len(outcomes)} {what}", broken, 0)


def main(args: argparse.Namespace) -> None:
    targets, jobs = Targets(), min(CORES, 8)
    if "faults" in args.part:
        outcomes = []
        for workload in args.workload:
            scripts = list(scripts_for(workload, args.runs or STRUCK_RUNS[workload], args.seed))
            outcomes += run_all(struck, workload, scripts, jobs)
        print("victims:", dict(Counter(outcome["victim"] or "the disk" for outcome in outcomes)))
        judge(targets, "struck runs", outcomes)
    if "load" in args.part:
        outcomes = []
        with busy_cores():
            for workload in args.workload:
                scripts = [
                    Script(workload, "", uses_xdist=bool(number % 2), is_loaded=True)
                    for number in range(args.runs or LOADED_RUNS[workload])
                ]
                outcomes += run_all(in_a_namespace, workload, scripts, 2 * jobs)
            print(f"load average {os.getloadavg()[1]:.1f} over 5 minutes, on {CORES} cores")
        judge(targets, "healthy runs under load", outcomes)
    targets.exit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, help="of each workload, for a shorter soak")
    parser.add_argument("--workload", nargs="+", choices=STRUCK_RUNS, default=list(STRUCK_RUNS))
    parser.add_argument("--part", nargs="+", choices=("faults", "load"), default=["faults", "load"])
    parser.add_argument("--trial", help="one script, as JSON")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)  # inside the namespace
    args = parser.parse_args()
    if not args.trial:
        main(args)
    elif args.folder:
        print(json.dumps(perform(Script(**json.loads(args.trial)), args.folder)))
    else:
        print(json.dumps(in_a_namespace(Script(**json.loads(args.trial)))))
