"""The command that runs a job again."""

import shlex

from harness.ep.arrangement import EpRequest
from harness.ep.job import EpJob
from harness.runtime.options import RunOptions


def command_for(job: EpJob, options: RunOptions) -> str:
    values = {
        "backend": job.backend,
        "ranks": ",".join(map(str, job.sizes)),
        "mode": ",".join(job.modes),
        **vars(job.shape),
        "seed": job.seed,
        "repeat": job.soak_rounds,
        "inject": job.fault,
        "timeout": job.timeout_s,
        "stall": options.stall_s,
        "engine-python": options.engine_python,
    }
    if job.timeout_s == EpRequest.timeout_s:
        del values["timeout"]
    if options.is_runner_named and not options.rehearse:
        values["runner"] = options.runner.name
    words = [f"--{name}={value}" for name, value in values.items() if value]
    switches = {"--streams": job.uses_streams, "--ignore-host": options.ignores_host}
    return shlex.join(["moe-harness", "ep", job.task, *words, *filter(switches.get, switches)])
