from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
from packaging.version import Version

from harness.core.flags import Flags, overlay, parse_flags
from harness.core.per_runner import pick
from harness.core.records import Fraction, Mode
from harness.core.registration import Launch
from harness.core.runner import CPU, Runner
from harness.diagnose.signature import Signature, load_signatures
from harness.engines.command import FRACTION_FLAG
from harness.engines.memory.flag_reader import FlagReader, canonical
from harness.runtime.doctor.rule import HostRule
from harness.runtime.host.gpus import Gpu
from harness.runtime.host.leases import Leases
from harness.runtime.provision.weights import Weights

RUNNER_PROFILE = "runner profile"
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
        return "rehearsal" if self.rehearse else "cpu" if self.runner.is_cpu else "real"

    @property
    def uses_slurm(self) -> bool:
        return self.runner.nodes > 1 and not self.rehearse

    @property
    def named_python(self) -> str | None:
        return self.engine_python or self.runner.engine_python

    def with_brief_wait(self) -> "RunOptions":
        """For the launches after one that has waited for GPU memory in vain."""
        wait_s = min(self.runner.release_timeout_s, BRIEF_WAIT_S)
        return replace(self, runner=msgspec.structs.replace(self.runner, release_timeout_s=wait_s))

    def target(self, launch: Launch) -> str:
        """The runner whose values the launch takes: this one, or the first that it names."""
        if self.runner.name in launch.runners:
            return self.runner.name
        return next((name for name in launch.runners if name != CPU), CPU)

    def gpu_count(self, launch: Launch) -> int:
        wanted = 0 if self.runner.is_cpu else launch.variant.ranks
        return min(wanted, len(self.gpus) or 1) if self.rehearse else wanted

    def node_count(self, launch: Launch) -> int:
        return self.runner.nodes_for(launch.variant.ranks) if self.uses_slurm else 1

    def user_flags(self, launch: Launch) -> Flags:
        of_test = launch.flags(self.target(launch))
        return overlay(parse_flags(self.runner.args), of_test, self.engine_flags)

    def user_env(self, launch: Launch) -> dict[str, str]:
        return self.runner.env | launch.env(self.target(launch))

    def fraction(self, launch: Launch) -> Fraction:
        """The one that someone gave by hand, if anyone did."""
        target = self.target(launch)
        of_model, of_variant = map(_fraction_in, launch.model_and_variant_flags(target))
        sources = [
            ("command line", _fraction_in(self.engine_flags)),
            ("test", pick(launch.variant.mem_fraction, target) or of_variant),
            ("test", pick(launch.registration.mem_fraction, target) or of_model),
            (RUNNER_PROFILE, _fraction_in(parse_flags(self.runner.args))),
        ]
        chosen = (Fraction(value, source) for source, value in sources if value)
        return next(chosen, Fraction(None, "engine default"))

    def start_timeout_of(self, launch: Launch) -> float:
        own = pick(launch.registration.start_timeout, self.target(launch))
        return self.start_timeout_s or own or self.runner.start_timeout_s

    def weights(self, launch: Launch) -> Weights:
        flags = canonical(self.user_flags(launch))
        is_dummy = flags.get("--load-format") == ("dummy",)
        needs_tokenizer = not flags.keys() & {"--tokenizer-path", "--skip-tokenizer-init"}
        return Weights(launch.model, self.runner, self.root, is_dummy, needs_tokenizer)

    def api_key(self, launch: Launch) -> str | None:
        return next(iter(canonical(self.user_flags(launch)).get("--api-key", ())), None)


def _fraction_in(flags: Flags) -> float | None:
    return FlagReader(flags).fraction(FRACTION_FLAG)
