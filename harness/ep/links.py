"""Which link joins two ranks, and what a healthy one carries."""

from typing import Literal

from harness.core.runner import Runner
from harness.ep.job import EpJob
from harness.ep.traffic import Topology

Link = Literal["hbm", "nvlink", "peer", "network", "host"]
LINK_NAMES: dict[Link, str] = {
    "hbm": "HBM",
    "nvlink": "NVLink",
    "peer": "GPU to GPU",
    "network": "network",
    "host": "host memory",
}


class Links:
    def __init__(self, job: EpJob, runner: Runner, copy_gbps: float) -> None:
        self._places = job.places
        self._nodes_per_domain = 1
        if runner.gpus:
            self._nodes_per_domain = runner.gpus_on_one_nvlink // runner.gpus
        self.between_gpus: Link = "nvlink" if runner.nvlink_gbps else "peer"
        self.expected_gbps: dict[Link, float | None] = {
            "hbm": copy_gbps,
            "nvlink": runner.nvlink_gbps,
            "network": runner.rdma_gbps,
        }

    @property
    def topology(self) -> Topology:
        domains = len(set(map(self._domain, range(len(self._places)))))
        return Topology(domains, len(self._places) // domains)

    def between(self, source: int, target: int) -> Link:
        if self._domain(source) != self._domain(target):
            return "network"
        if self._places[source].gpu is None:
            return "host"
        if self._places[source] == self._places[target]:
            return "hbm"
        return self.between_gpus

    def _domain(self, rank: int) -> int:
        return self._places[rank].node // self._nodes_per_domain
