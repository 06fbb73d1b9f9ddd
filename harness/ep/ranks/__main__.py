"""Start one node's ranks, or be one of them.   usage: __main__.py JOB NODE

It is run by path, since the harness need not be installed in this Python.
"""

import importlib.util
import os
import subprocess
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

RANK = "RANK"  # by which the watchdog knows a rank


def import_harness() -> None:
    """The package alone: the folder around it may hold others that clash with the engine's."""
    spec = importlib.util.spec_from_file_location(
        "harness", Path(__file__).parents[2] / "__init__.py"
    )
    assert spec
    assert spec.loader
    sys.modules["harness"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def start(ranks: Sequence[int]) -> int:
    """The first failure ends it."""
    argv = [sys.executable, "-P", *sys.argv]
    children = [subprocess.Popen(argv, env=os.environ | {RANK: str(rank)}) for rank in ranks]
    rank_of = {child.pid: rank for child, rank in zip(children, ranks, strict=True)}
    for _ in ranks:
        pid, status = os.wait()
        if code := os.waitstatus_to_exitcode(status):
            print(f"[moe-harness] ep rank {rank_of[pid]} exited with code {code}", flush=True)
            return 1
    return 0


def main() -> int:
    import_harness()
    from harness.ep.job import EpJob

    job, node, rank = EpJob.from_json(sys.argv[1]), int(sys.argv[2]), os.environ.get(RANK)
    if not rank and not job.uses_streams:
        return start([rank for rank, place in enumerate(job.places) if place.node == node])
    try:
        from harness.ep.ranks.worker import work

        work(job, int(rank or 0))
    except Exception:
        lines = traceback.format_exc().splitlines(keepends=True)
        os.write(2, "".join(f"[rank{rank}]: {line}" if rank else line for line in lines).encode())
        os._exit(1)  # destructors would wait for the other ranks
    return 0


if __name__ == "__main__":
    sys.exit(main())
