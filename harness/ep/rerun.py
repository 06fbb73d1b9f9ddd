"""The command that runs a job again."""

import shlex

from harness.ep.arrangement import Request
from harness.ep.job import Job
from harness.runtime.options import Settings


def command_for(job: Job, settings: Settings) -> str:
    options = {
        "backend": job.backend,
        "ranks": ",".join(map(str, job.sizes)),
        "mode": ",".join(job.modes),
        **vars(job.shape),
        "seed": job.seed,
        "repeat": job.soak_rounds,
        "inject": job.fault,
        "timeout": job.timeout_s != Request.timeout_s and job.timeout_s,
        "stall": settings.stall_s,
        "engine-python": settings.engine_python,
        "runner": settings.is_runner_named and not settings.rehearse and settings.runner.name,
    }
    words = [f"--{name}={value}" for name, value in options.items() if value]
    switches = {"--streams": job.uses_streams, "--ignore-host": settings.ignores_host}
    return shlex.join(["moe-harness", "ep", job.task, *words, *filter(switches.get, switches)])
