"""`list`, `partition`, `run` and `audit` on real SGLang checkouts, beside SGLang's own parser.

usage: sglang_suite.py CHECKOUT_OF_db570fe619 CHECKOUT_OF_ce2506e1c6
"""

import json
import runpy
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from common import COMMAND, Targets

from harness.suites.sharding.packing import pack

PARSER = "python/sglang/test/ci/ci_register.py"
FIELDS = ("est_time", "stage", "runner_config", "nightly", "disabled")
PEER = f"""
import glob, json, runpy
files = glob.glob("test/registered/**/*.py", recursive=True)
files = [file for file in files if not file.endswith(("/conftest.py", "/__init__.py"))]
found = runpy.run_path("{PARSER}")["collect_tests"](files)
extra = lambda r: dict(id=r.filename, backend=r.backend.name.lower(), suite=r.effective_suite)
print(json.dumps(dict(tests=[vars(r) | extra(r) for r in found])))
"""
CPU_FILE = "test/registered/debug_utils/comparator/dims_spec/test_types.py"
GLM_FILE = "test/registered/8-gpu-models/test_glm_51_fp8.py"


def timed_json(argv: list[str], folder: Path) -> tuple[float, Any]:
    start = time.perf_counter()
    output = subprocess.run(argv, cwd=folder, stdout=subprocess.PIPE, check=False).stdout
    return time.perf_counter() - start, json.loads(output)


def compare_lists(checkout: Path, targets: Targets) -> list[dict[str, Any]]:
    runs = [
        min((timed_json(argv, checkout) for _ in range(3)), key=lambda run: run[0])
        for argv in ([COMMAND, "list", "--json"], [sys.executable, "-c", PEER])
    ]
    ours, theirs = (
        sorted(
            repr([test[k] for k in ("id", "backend", "suite", *FIELDS)]) for test in found["tests"]
        )
        for _, found in runs
    )
    targets.equal("registrations", len(ours), len(theirs))
    targets.equal("they agree in every field", ours == theirs, True)
    times = f"{runs[0][0]:.2f} s against {runs[1][0]:.2f} s"
    targets.at_least(f"list is faster ({times})", runs[1][0] / runs[0][0], 2, "times")
    return runs[1][1]["tests"]


def compare_partitions(checkout: Path, tests: list[dict[str, Any]], targets: Targets) -> None:
    peer, suites = runpy.run_path(str(checkout / PARSER)), defaultdict(list)
    for test in (test for test in tests if test["disabled"] is None):
        entry = peer["CIRegistry"](None, test["id"], test["est_time"])
        suites[test["backend"], test["suite"], test["nightly"]].append(entry)
    ratios = []
    for files in suites.values():
        seconds = {file.filename: file.est_time for file in files}
        for size in range(2, min(len(files), 17)):
            shards = (peer["auto_partition"](files, index, size) for index in range(size))
            theirs = max(sum(file.est_time for file in shard) for shard in shards)
            ours = max(sum(map(seconds.__getitem__, shard)) for shard in pack(seconds, size))
            ratios.append(ours / theirs)
    shorter = f"{sum(ratio < 1 for ratio in ratios)} shorter, by up to {1 - min(ratios):.1%}"
    targets.at_most(f"longest shard in {len(ratios)} cuts ({shorter})", max(ratios), 1, "of theirs")


def audit_the_incident(checkout: Path, targets: Targets) -> None:
    seconds, report = timed_json([COMMAND, "audit", "--json"], checkout)
    found = [(f["id"], f["subject"], f["runner"]) for f in report["findings"]]
    wanted = [("oom", f"{GLM_FILE}[TP8+DP8]", "8-gpu-b200")]
    targets.equal("predicted OOMs", [each for each in found if each[0] == "oom"], wanted)
    targets.equal(
        "the GB300 suite is unrun", ("unrun-suite", "nightly-4-gpu-gb300", None) in found, True
    )
    counts = {key: len(report[key]) for key in ("launches", "unplanned", "unread")}
    print(f"audit took {seconds:.1f} s: {counts}")


def main(august: Path, may: Path, scratch: Path) -> None:
    targets = Targets()
    compare_partitions(august, compare_lists(august, targets), targets)
    audit_the_incident(may, targets)
    argv = [COMMAND, "run", CPU_FILE, "--hw=cpu", f"--out={scratch / 'out'}"]
    output = subprocess.run(argv, cwd=august, capture_output=True, text=True).stdout
    targets.equal(f"{CPU_FILE} passes", "Test Summary: 1/1 passed" in output, True)
    targets.exit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(folder))
