"""One process of a job."""

import importlib
import time

import torch

from harness.ep import cases
from harness.ep.job import Backend, EpJob
from harness.ep.ranks.crew import Crew
from harness.ep.ranks.device import take_device
from harness.ep.ranks.inputs import Inputs
from harness.ep.ranks.rendezvous import Meeting, open_store
from harness.ep.ranks.stopwatch import bench
from harness.ep.reports import RankProgress, tell

PROGRESS_INTERVAL_S = 1

_MODULES: dict[Backend, str] = {
    "kernels": "kernels",
    "torch": "collectives",
    "deepep": "deepep",
    "deepep-elastic": "deepep",
}


def work(job: EpJob, rank: int) -> None:
    torch.set_num_threads(1)
    device = take_device(job.places[rank].gpu)
    backend = importlib.import_module(f"harness.ep.ranks.backends.{_MODULES[job.backend]}")
    store, inputs = open_store(rank), Inputs(job.shape, device)

    def meeting_of(name: str, size: int) -> Meeting:
        if job.uses_streams:
            return Meeting(store, name, list(range(size)), size)
        return Meeting(store, name, [rank], size)

    everyone = meeting_of("all", len(job.places))
    for size in job.sizes:
        everyone.barrier()
        if rank >= size:
            continue
        meeting = meeting_of(f"of {size}", size)
        with backend.connect(job, meeting) as endpoints:
            crew = Crew(job, endpoints, device, inputs)
            if job.task == "bench":
                bench(crew, meeting)
            else:
                _check(crew, size)
    everyone.adjourn()


def _check(crew: Crew, size: int) -> None:
    job, done, told_at = crew.job, [0, 0], time.monotonic()

    def tell_progress() -> None:
        for endpoint in crew.endpoints:
            tell(RankProgress(endpoint.rank, size, *done))

    soak = cases.soak(job, size) if size == job.sizes[-1] else ()
    for part, of_part in enumerate([cases.suite(job, size), soak]):
        for case in of_part:
            crew.check(case)
            done[part] += 1
            if time.monotonic() - told_at > PROGRESS_INTERVAL_S:
                told_at = time.monotonic()
                tell_progress()
        tell_progress()
