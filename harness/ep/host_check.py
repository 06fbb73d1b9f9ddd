"""Ask the doctor about a job's machines."""

from collections.abc import Sequence
from pathlib import Path

from harness.ep.job import Job
from harness.runtime.doctor.admission import Admission
from harness.runtime.doctor.probes.brief import Brief
from harness.runtime.doctor.rule import Trait
from harness.runtime.nodes.machines import Launcher
from harness.runtime.options import Settings


def brief_for(launchers: Sequence[Launcher], settings: Settings, folder: Path) -> Brief:
    """One brief goes to every node, so it has only the variables that they share."""
    first = launchers[0]
    env = {k: v for k, v in first.env.items() if all(each.env.get(k) == v for each in launchers)}
    out = None if settings.uses_slurm else str(folder)
    return Brief(env=env, pythons=first.argv[:1], engine_env=settings.runner.env, out=out)


def admission_for(job: Job, settings: Settings) -> Admission:
    rules = [r for r in settings.host_rules if not (job.allows_neighbours and r.id == "gpu-busy")]
    return Admission(rules, settings.runner, _traits_of(job, settings), settings.ignores_host)


def _traits_of(job: Job, settings: Settings) -> list[Trait]:
    gpus = {place for place in job.places if place.gpu is not None}
    nodes, is_real = len({place.node for place in job.places}), settings.mode == "real"
    has: dict[Trait, bool] = {
        "gpu": bool(gpus),
        "real": is_real,
        "all-gpus": is_real and len(gpus) >= settings.runner.gpus * nodes,
        "multi-rank": len(job.places) > 1 and not job.uses_streams,
        "multi-node": nodes > 1,
        "deepep": job.backend.startswith("deepep"),
    }
    return [trait for trait in has if has[trait]]
