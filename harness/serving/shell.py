"""A launch as lines for bash."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from harness.core.secrets import hide
from harness.runtime.host.ports import port_blocks
from harness.runtime.nodes.machines import NodeLease, ProcessSpec
from harness.runtime.nodes.slurm import salloc_argv, srun_argv
from harness.runtime.options import RunOptions
from harness.serving.disaggregated_plan import AnyPlan


def as_shell(processes: Sequence[ProcessSpec]) -> str:
    lines = [_one_line(process) for process in processes]
    if len(lines) == 1:
        return lines[0]
    return "\n".join(["trap 'kill $(jobs -pr)' INT TERM", *(f"{line} &" for line in lines), "wait"])


def preview_shell(plan: AnyPlan, options: RunOptions) -> str:
    leases = idle_leases(plan, options)
    script = as_shell(plan.processes(leases))
    if not options.uses_slurm:
        return script
    salloc = shlex.join(map(hide, salloc_argv(options.runner, plan.node_count)))
    return f"# with {', '.join(lease.address for lease in leases)} from: {salloc}\n{script}"


def idle_leases(plan: AnyPlan, options: RunOptions) -> list[NodeLease]:
    """Those that idle machines would grant."""
    port, *others = (block.start for block in port_blocks(at_least=plan.port_blocks))
    lease = NodeLease([], port, other_first_ports=others)
    if options.uses_slurm:
        names = (f"NODE{index}" for index in range(plan.node_count))
        return [replace(lease, node=name, address=name, interface=None) for name in names]
    if len(options.gpus) < plan.gpu_count:
        return [lease]
    return [replace(lease, gpus=options.gpus[: plan.gpu_count])]


def _one_line(process: ProcessSpec) -> str:
    words = []
    if process.node:
        words.append(shlex.join([*srun_argv(process.node), "env"]))
    words += [f"{name}={shlex.quote(hide(value))}" for name, value in process.env.items()]
    words.append(shlex.join(map(hide, process.argv)))
    return " ".join(words)
