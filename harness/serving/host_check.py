"""Ask the doctor about a launch's machines."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from harness.core.errors import InfrastructureError
from harness.core.files import near
from harness.core.progress import ProgressFn
from harness.runtime.doctor.admission import Admission
from harness.runtime.doctor.probes.request import ProbeRequest
from harness.runtime.doctor.rule import Trait
from harness.runtime.doctor.snapshot import Snapshot
from harness.runtime.nodes.machines import Machines
from harness.runtime.options import RunOptions
from harness.serving.evidence import Evidence
from harness.serving.plan import Plan


class HostCheck:
    def __init__(self, plan: Plan, options: RunOptions, evidence: Evidence) -> None:
        self._attempt, self._folder = evidence.attempt, evidence.folder
        self._probe_request = ProbeRequest(
            env=plan.env,
            pythons=[str(plan.engine.python)],
            engine_env=dict(plan.engine.env),
            out=None if options.uses_slurm else str(evidence.folder),
            model_path=plan.model_path,
        )
        self._admission = Admission(
            options.host_rules, options.runner, _traits_of(plan, options), options.ignores_host
        )

    def admit(self, machines: Machines, say: ProgressFn) -> None:
        snapshots = machines.inspect(self._probe_request)
        self._attempt.host_warnings = self._admission.check(snapshots, self._folder, say)

    @contextmanager
    def on_refusal(self, inspect: Callable[[ProbeRequest], list[Snapshot]]) -> Iterator[None]:
        """Keep the snapshots of machines that could not even be taken."""
        try:
            yield
        except InfrastructureError as error:
            with suppress(InfrastructureError):
                self._admission.keep(inspect(self._probe_request), self._folder)
                error.args = (
                    f"{error}\nmoe-harness doctor {shlex.quote(str(near(self._folder)))}",
                )
            raise


def _traits_of(plan: Plan, options: RunOptions) -> list[Trait]:
    is_real = options.mode == "real"
    has: dict[Trait, bool] = {
        "registered": True,
        "gpu": plan.gpu_count > 0,
        "real": is_real,
        "all-gpus": is_real and plan.gpu_count >= options.runner.gpus * plan.node_count,
        "multi-rank": plan.variant.ranks > 1,
        "multi-node": plan.node_count > 1,
        "deepep": "deepep" in "".join(plan.flags.get("--moe-a2a-backend", ())),
        "mscclpp": "--enable-mscclpp" in plan.flags,
    }
    return [trait for trait in has if has[trait]]
