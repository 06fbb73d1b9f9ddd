from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
from packaging.version import Version

from harness.core.flags import Flags
from harness.core.records import ENGINE_ARG, LIMIT_OPTIONS, Mode
from harness.core.runner import Runner
from harness.diagnose.signature import Signature, load_signatures
from harness.runtime.doctor.rule import HostRule
from harness.runtime.host.gpus import Gpu
from harness.runtime.host.leases import Leases

BRIEF_WAIT_S = 5


@dataclass(frozen=True)
class RunOptions:
    """The machine, and the user's choices for this run."""

    root: Path
    out: Path
    runner: Runner
    gpus: Sequence[Gpu]
    leases: Leases
    lost_gpus: Sequence[str] = ()
    is_runner_named: bool = True  # else it was detected
    rehearse: bool = False
    solo: bool = False
    engine_python: str | None = None
    engine_version: Version | None = None
    engine_flags: Flags = field(default_factory=dict)
    start_timeout_s: float | None = None
    stall_s: float | None = None
    free_gib: float | None = None
    derives_fraction: bool = True  # from the lock file or the planner, where none is given
    signatures: Sequence[Signature] = field(default_factory=load_signatures)
    host_rules: Sequence[HostRule] = ()
    ignores_host: bool = False

    @property
    def mode(self) -> Mode:
        if self.rehearse:
            return "rehearsal"
        if self.solo:
            return "solo"
        if self.runner.is_cpu:
            return "cpu"
        return "real"

    @property
    def has_dummy_weights(self) -> bool:
        return self.rehearse or self.solo

    @property
    def uses_slurm(self) -> bool:
        return self.runner.nodes > 1 and not self.has_dummy_weights

    @property
    def starting_stall_s(self) -> float:
        return self.stall_s or self.runner.startup_stall_timeout_s

    @property
    def serving_stall_s(self) -> float:
        return self.stall_s or self.runner.stall_timeout_s

    @property
    def named_python(self) -> str | None:
        return self.engine_python or self.runner.engine_python

    @property
    def launch_options(self) -> list[str]:
        """The words that a later `run` needs to start and watch a server as this one does."""
        words = []
        for name, values in self.engine_flags.items():
            words += [f"{name}={values[0]}"] if len(values) == 1 else [name, *values]
        limits = zip(
            LIMIT_OPTIONS, (self.free_gib, self.start_timeout_s, self.stall_s), strict=True
        )
        return [
            *(f"{ENGINE_ARG}={word}" for word in words),
            *(f"{name}={value:.15g}" for name, value in limits if value),
        ]

    def with_brief_wait(self) -> "RunOptions":
        """For the launches after one that has waited for GPU memory in vain."""
        wait_s = min(self.runner.release_timeout_s, BRIEF_WAIT_S)
        return replace(self, runner=msgspec.structs.replace(self.runner, release_timeout_s=wait_s))
