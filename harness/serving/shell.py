"""A launch as lines for bash."""

import shlex
from collections.abc import Sequence

from harness.core.secrets import hide
from harness.runtime.host.ports import port_blocks
from harness.runtime.nodes.machines import NodeLease, ProcessSpec
from harness.runtime.nodes.slurm import salloc_argv, srun_argv
from harness.runtime.options import RunOptions
from harness.serving.plan import Plan


def as_shell(processes: Sequence[ProcessSpec]) -> str:
    lines = [_one_line(process) for process in processes]
    if len(lines) == 1:
        return lines[0]
    return "\n".join(["trap 'kill $(jobs -pr)' INT TERM", *(f"{line} &" for line in lines), "wait"])


def preview_shell(plan: Plan, options: RunOptions) -> str:
    """With the lease that an idle machine would grant."""
    port = port_blocks()[0].start
    if not options.uses_slurm:
        gpus = options.gpus[: plan.gpu_count]
        if len(gpus) < plan.gpu_count:
            gpus = []
        return as_shell(plan.processes([NodeLease(gpus, port)]))
    names = [f"NODE{index}" for index in range(plan.node_count)]
    leases = [NodeLease([], port, node=name, address=name, interface=None) for name in names]
    salloc = shlex.join(map(hide, salloc_argv(options.runner, plan.node_count)))
    return f"# with {', '.join(names)} from: {salloc}\n{as_shell(plan.processes(leases))}"


def _one_line(process: ProcessSpec) -> str:
    words = []
    if process.node:
        words.append(shlex.join([*srun_argv(process.node), "env"]))
    words += [f"{name}={shlex.quote(hide(value))}" for name, value in process.env.items()]
    words.append(shlex.join(map(hide, process.argv)))
    return " ".join(words)
