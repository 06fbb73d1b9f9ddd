"""Strike runs at seeded moments, and hold what is left to the promises in soak/promises.py.

Each trial has a small disk and a loopback of its own, so this needs `unshare`, user namespaces
and `ip`. Nothing leaves the machine, so the CPU engine must be there: run scripts/quickstart first.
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
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path

import psutil
from common import Targets
from soak.promises import PROMISES
from soak.trial import FAULTS, Script, Trial

STRUCK_RUNS = {"stand-in": 162, "gloo": 18, "sglang": 24}
LOADED_RUNS = {"sglang": 6, "gloo": 4, "stand-in": 40}
CORES = len(os.sched_getaffinity(0))
SGLANG_RUN_BYTES = 5 << 30
# Half of what is free, so that a machine with many cores and little memory stays up.
SGLANG_SLOTS = threading.Semaphore(psutil.virtual_memory().available // 2 // SGLANG_RUN_BYTES or 1)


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
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    argv = [sys.executable, __file__, "--trial", json.dumps(asdict(script))]
    argv[:0] = ["unshare", "--map-root-user", "--mount", "--net"]
    with SGLANG_SLOTS if script.workload == "sglang" else nullcontext():
        output = subprocess.check_output([*argv, "--folder", folder])
    outcome = json.loads(output)
    if outcome["broken"]:
        print(
            f"{folder}: {outcome['victim']}: {outcome['broken']}\n  {shlex.join(argv)}", flush=True
        )
    else:
        shutil.rmtree(folder)
    return outcome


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
    for name in (promise.__name__ for promise in PROMISES):
        broken = sum(name in outcome["broken"] for outcome in outcomes)
        targets.equal(f"{name.replace('_', ' ')}, broken in {len(outcomes)} {what}", broken, 0)


def main(args: argparse.Namespace) -> None:
    targets, jobs = Targets(), min(CORES, 8)
    if "faults" in args.part:
        scripts = [
            script
            for workload in args.workload
            for script in scripts_for(workload, args.runs or STRUCK_RUNS[workload], args.seed)
        ]
        with ThreadPoolExecutor(jobs) as pool:
            outcomes = list(pool.map(struck, scripts))
        print("victims:", dict(Counter(outcome["victim"] or "the disk" for outcome in outcomes)))
        judge(targets, "struck runs", outcomes)
    if "load" in args.part:
        scripts = [
            Script(workload, "", uses_xdist=bool(number % 2), is_loaded=True)
            for workload in filter(args.workload.__contains__, LOADED_RUNS)
            for number in range(args.runs or LOADED_RUNS[workload])
        ]
        random.Random(args.seed).shuffle(scripts)  # so that few threads wait for an SGLang slot
        with busy_cores(), ThreadPoolExecutor(2 * jobs) as pool:
            outcomes = list(pool.map(in_a_namespace, scripts))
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
    parser.add_argument("--folder", type=Path, help="for that trial")
    if (args := parser.parse_args()).trial:
        folder = args.folder or Path(tempfile.mkdtemp(prefix="soak-"))
        print(json.dumps(perform(Script(**json.loads(args.trial)), folder)))
    else:
        main(args)
