"""Ask the doctor about a job's machines."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import InfrastructureError
from harness.core.files import near
from harness.core.progress import ProgressFn
from harness.runtime.doctor.admission import Admission
from harness.runtime.doctor.gather import gather
from harness.runtime.doctor.probes.request import ProbeRequest
from harness.runtime.doctor.snapshot import Snapshot
from harness.runtime.job_spec import HostCheck
from harness.runtime.nodes.machines import Machines, ProcessSpec
from harness.runtime.options import RunOptions


@dataclass(frozen=True)
class HostChecker:
    check: HostCheck | None  # with None, any machine will do
    options: RunOptions
    folder: Path

    def admit(
        self, machines: Machines, processes: Sequence[ProcessSpec], say: ProgressFn
    ) -> list[str]:
        """Raise if the machines would spoil the job. Otherwise return the warnings."""
        if not (check := self.check):
            return []
        env = check.env
        if check.adds_process_env:
            env = env | _shared_variables(processes)
        snapshots = machines.inspect(self._probe_request(check, env))
        return self._admission(check).check(snapshots, self.folder, say)

    @contextmanager
    def on_refusal(self, cluster: Machines | None = None) -> Iterator[None]:
        """Keep the snapshots of machines that could not even be leased."""
        try:
            yield
        except InfrastructureError as error:
            if check := self.check:
                with suppress(InfrastructureError):
                    request = self._probe_request(check, check.env)
                    self._admission(check).keep(_inspect_unleased(cluster, request), self.folder)
                    command = f"moe-harness doctor {shlex.quote(str(near(self.folder)))}"
                    error.args = (f"{error}\n{command}",)
            raise

    def _probe_request(self, check: HostCheck, env: dict[str, str]) -> ProbeRequest:
        return ProbeRequest(
            env=env,
            pythons=[check.python],
            engine_env=check.engine_env,
            out=None if self.options.uses_slurm else str(self.folder),
            model_path=check.model_path,
        )

    def _admission(self, check: HostCheck) -> Admission:
        options = self.options
        rules = [rule for rule in options.host_rules if rule.id not in check.skipped_rules]
        return Admission(rules, options.runner, check.traits, options.ignores_host)


def _inspect_unleased(cluster: Machines | None, request: ProbeRequest) -> list[Snapshot]:
    if cluster:
        return cluster.inspect(request)
    return [gather(request)]


def _shared_variables(processes: Sequence[ProcessSpec]) -> dict[str, str]:
    """One request goes to every node, so it can hold only what they have in common."""
    return {
        name: value
        for name, value in processes[0].env.items()
        if all(process.env.get(name) == value for process in processes)
    }
