"""`list --launches` on an SGLang checkout, against the launches that are known to be in it.

usage: discovery.py CHECKOUT KNOWN.jsonl

Each line of KNOWN.jsonl has a launch's `file`, `model`, `args`, `gpus` and `role`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path
from typing import Any

from common import COMMAND, Targets, cpu_seconds

Launch = dict[str, Any]


def timed(checkout: Path, cache: str, *args: str) -> tuple[float, str]:
    env, start = os.environ | {"MOE_HARNESS_CACHE": cache}, time.perf_counter()
    done = subprocess.run(
        [COMMAND, *args], cwd=checkout, env=env, stdout=subprocess.PIPE, text=True
    )
    return time.perf_counter() - start, done.stdout


def is_same(known: Launch, found: Launch) -> bool:
    """The listing hides the value of a flag such as --admin-api-key."""
    words = zip_longest(known["args"], found["args"])
    has_same_args = all(ours in (theirs, "<hidden>") for theirs, ours in words)
    return has_same_args and all(known[key] == found[key] for key in ("model", "gpus", "role"))


def compare(known: list[Launch], found: list[Launch], targets: Targets) -> None:
    by_file = defaultdict(list)
    for launch in found:
        by_file[launch["file"]].append(launch)
    missed = [k for k in known if not any(is_same(k, each) for each in by_file[k["file"]])]
    for launch in missed:
        print(f"not found: {launch['file']} {launch['model']} {' '.join(launch['args'])}")
    count = len(known) - len(missed)
    targets.at_least(f"{count} of {len(known)} launches found", 100 * count / len(known), 95, "%")
    targets.equal("distinct ids", len({launch["id"] for launch in found}), len(found))


def main(checkout: Path, known_file: Path, cache: str) -> None:
    targets = Targets()
    cold_s, cold = timed(checkout, cache, "list", "--launches", "--json")
    listing = json.loads(cold)
    files = {launch["file"] for launch in listing["launches"]}
    print(f"{len(listing['launches'])} launches in {len(files)} files; {cpu_seconds():.0f} CPU s")
    known = [json.loads(line) for line in known_file.read_text().splitlines()]
    compare(known, listing["launches"], targets)
    targets.at_most("with an empty cache", cold_s, 120, "s")
    runs = sorted(timed(checkout, cache, "list", "--launches", "--json") for _ in range(5))
    targets.at_most("from the cache, median of 5", runs[2][0], 3, "s")
    targets.equal("the cache gives the same answer", runs[2][1] == cold, True)
    for args in (["list"], ["list", "--launches"]):
        lines = timed(checkout, cache, *args)[1].splitlines()
        width = max(len(line) for line in lines if len(line.split()) > 1)  # an id is never cut
        targets.at_most(f"width of `{' '.join(args)}`", width, 120, "columns")
    targets.exit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(sys.argv[2]), folder)
