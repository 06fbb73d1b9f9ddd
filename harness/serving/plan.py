"""Everything about a launch that is settled before it holds a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.core.basis import Basis
from harness.core.flags import Flags
from harness.core.lock import LockEntry
from harness.core.records import Fraction, SoloRecord
from harness.core.variant import Variant
from harness.diagnose.ranks import RankLayout
from harness.engines import command, disaggregation, rehearsal_flags
from harness.engines.installation import Engine
from harness.engines.memory.flag_reader import canonical
from harness.engines.memory.forecast import Forecast
from harness.engines.spelling import Spelling
from harness.runtime.nodes.machines import NodeLease, ProcessSpec, cuda_env
from harness.runtime.provision.solo_rank.settings import SCRIPT, Settings


@dataclass(frozen=True, kw_only=True)
class Plan:
    engine: Engine
    spelling: Spelling
    variant: Variant  # as launched, which in a rehearsal may differ from the test's
    gpu_count: int  # on all nodes together
    node_count: int = 1
    model_path: str
    revision: str | None = None
    flags: Flags  # in the engine's spelling
    env: dict[str, str]
    fraction: Fraction
    api_key: str | None = None
    forecast: Forecast | None = None
    basis: Basis | None = None  # of a launch whose memory is recorded
    locked: LockEntry | None = None  # if it holds, even where another source wins
    forecast_notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    substitutions: list[str] = field(default_factory=list)
    solo: SoloRecord | None = None
    solo_settings: Settings | None = None

    @property
    def shares_gpus(self) -> bool:
        return not self.solo and 0 < self.gpu_count < self.variant.ranks

    @property
    def rank_layout(self) -> RankLayout:
        return RankLayout(self.variant.tp, self.variant.replicas, self.variant.pp)

    @property
    def port_blocks(self) -> int:
        return 1

    @property
    def remarks(self) -> list[str]:
        """The lines to show before the server starts."""
        mode = "solo" if self.solo else "rehearsal"
        return [*self.forecast_notes, *(f"{mode} {change}" for change in self.substitutions)]

    def processes(self, leases: Sequence[NodeLease]) -> list[ProcessSpec]:
        """One for each node, or one for each rank when ranks share GPUs."""
        if self.shares_gpus:
            leases = [leases[0]] * self.variant.ranks
        return [self._process(leases, index) for index in range(len(leases))]

    def _process(self, leases: Sequence[NodeLease], index: int) -> ProcessSpec:
        head, lease, gpus = leases[0], leases[index], leases[index].gpus
        interface = lease.interface
        if self.gpu_count and not lease.node:  # on one machine, a GPU run hardly uses gloo
            interface = None
        env = command.address_env(lease.address, interface) | self.env
        cue = None
        if self.shares_gpus:
            env |= rehearsal_flags.posing_env(index)
            cue = rehearsal_flags.cue_to_start(index, self.variant, self.flags)
            if gpus:
                gpus = [gpus[index % len(gpus)]]
        if gpus:
            env |= cuda_env(gpus)
        flags = {"--model-path": (self.model_path,), **self.flags}
        flags |= command.address_flags(self.variant, lease.address, lease.ports, index)
        nodes = self.variant.tp if self.solo else len(leases)
        flags |= command.rendezvous_flags(self.variant, head.address, head.ports, index, nodes)
        if disaggregation.role_in(canonical(flags)) == "prefill":
            port = disaggregation.bootstrap_port(head.ports)
            flags[disaggregation.BOOTSTRAP_PORT_FLAG] = (str(port),)
        argv = command.launch_argv(self.engine.python, flags, SCRIPT if self.solo else None)
        return ProcessSpec(argv, env, lease.node, cue, may_repeat_ranks=self.variant.replicas > 1)
