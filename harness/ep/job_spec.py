"""An expert-parallel check or benchmark as a job to run."""

from collections.abc import Sequence
from pathlib import Path

from harness.core.paths import cache_folder
from harness.ep.job import EpJob
from harness.runtime.doctor.rule import Trait
from harness.runtime.job_spec import HostCheck, JobSpec
from harness.runtime.nodes.machines import LeaseRequest, NodeLease, ProcessSpec, cuda_env
from harness.runtime.options import RunOptions

STALL_S = 30

_RANKS = Path(__file__).with_name("ranks") / "__main__.py"


def job_spec_for(job: EpJob, python: Path, options: RunOptions) -> JobSpec:
    def processes(leases: Sequence[NodeLease]) -> list[ProcessSpec]:
        return [_process(job, python, options, leases, node) for node in range(len(leases))]

    stall_s = options.stall_s or STALL_S
    if job.backend == "kernels":  # their own timeout knows more, so it must come first
        stall_s += job.timeout_s
    return JobSpec(
        processes=processes,
        stall_s=stall_s,
        lease=LeaseRequest(
            holder=f"ep {job.task}",
            gpu_count=len({place.gpu for place in job.places} - {None}),
            node_count=options.runner.nodes,
            may_share_gpus=job.allows_neighbours,
        ),
        host_check=HostCheck(
            traits=_traits_of(job, options),
            python=str(python),
            engine_env=options.runner.env,
            adds_process_env=True,
            skipped_rules=["gpu-busy"] if job.allows_neighbours else [],
        ),
    )


def _process(
    job: EpJob, python: Path, options: RunOptions, leases: Sequence[NodeLease], node: int
) -> ProcessSpec:
    head, lease = leases[0], leases[node]
    env = {
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "1",
        "MOE_HARNESS_CACHE": str(cache_folder()),
    }
    if job.uses_streams:  # a stream that shared a hardware queue with a waiting one would wait too
        env["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"
    if lease.interface:
        env["GLOO_SOCKET_IFNAME"] = lease.interface
    if not lease.node:
        env["NCCL_SOCKET_IFNAME"] = "lo"
    env |= options.runner.env
    env |= {"RANK": "", "MASTER_ADDR": head.address, "MASTER_PORT": str(head.first_port)}
    env |= cuda_env(lease.gpus)
    return ProcessSpec([str(python), "-P", str(_RANKS), job.to_json(), str(node)], env, lease.node)


def _traits_of(job: EpJob, options: RunOptions) -> list[Trait]:
    gpus = {place for place in job.places if place.gpu is not None}
    nodes, is_real = len({place.node for place in job.places}), options.mode == "real"
    has: dict[Trait, bool] = {
        "gpu": bool(gpus),
        "real": is_real,
        "all-gpus": is_real and len(gpus) >= options.runner.gpus * nodes,
        "multi-rank": len(job.places) > 1 and not job.uses_streams,
        "multi-node": nodes > 1,
        "deepep": job.backend.startswith("deepep"),
    }
    return [trait for trait in has if has[trait]]
