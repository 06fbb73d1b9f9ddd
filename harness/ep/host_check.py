"""Ask the doctor about a job's machines."""

from collections.abc import Sequence
from pathlib import Path

from harness.ep.job import EpJob
from harness.runtime.doctor.admission import Admission
from harness.runtime.doctor.probes.request import ProbeRequest
from harness.runtime.doctor.rule import Trait
from harness.runtime.nodes.machines import Launcher
from harness.runtime.options import RunOptions


def probe_request_for(
    launchers: Sequence[Launcher], options: RunOptions, folder: Path
) -> ProbeRequest:
    """One brief goes to every node, so it has only the variables that they share."""
    first = launchers[0]
    env = {k: v for k, v in first.env.items() if all(each.env.get(k) == v for each in launchers)}
    out = None if options.uses_slurm else str(folder)
    return ProbeRequest(env=env, pythons=first.argv[:1], engine_env=options.runner.env, out=out)


def admission_for(job: EpJob, options: RunOptions) -> Admission:
    rules = [r for r in options.host_rules if not (job.allows_neighbours and r.id == "gpu-busy")]
    return Admission(rules, options.runner, _traits_of(job, options), options.ignores_host)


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
