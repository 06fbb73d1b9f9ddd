"""A launch with the values that it takes on this machine, from the test, profile and options."""

from dataclasses import dataclass, replace
from functools import cached_property

from harness.core.disaggregated import RoleKind
from harness.core.flags import Flags, overlay, parse_flags
from harness.core.per_runner import pick
from harness.core.records import Fraction
from harness.core.registration import Launch
from harness.core.runner import CPU
from harness.engines.command import FRACTION_FLAG, draft_flags, layout_flags
from harness.engines.disaggregation import role_flags, role_in
from harness.engines.memory.draft import draft_model
from harness.engines.memory.flag_reader import FlagReader, canonical
from harness.runtime.options import RunOptions
from harness.runtime.provision.weights import Weights

RUNNER_PROFILE = "runner profile"


@dataclass(frozen=True, kw_only=True)
class ResolvedLaunch:
    launch: Launch
    options: RunOptions
    target: str  # the runner whose values it takes: this one, or the first that it names
    flags: Flags  # the user's, its role's and its draft's, without those of the layout and address
    env: dict[str, str]
    api_key: str | None
    weights: Weights
    start_timeout_s: float

    @property
    def servers(self) -> list["ResolvedLaunch"]:
        """Its roles, or else itself."""
        if not self.launch.is_disaggregated:
            return [self]
        return [resolve(server, self.options) for server in self.launch.servers]

    @property
    def flags_with_layout(self) -> Flags:
        return layout_flags(self.launch.server_variant) | self.flags

    @property
    def role(self) -> RoleKind | None:
        return role_in(canonical(self.flags))

    @property
    def draft(self) -> Weights | None:
        """A separate draft model, which has its target's tokenizer."""
        if not (model := draft_model(self.flags)):
            return None
        return replace(self.weights, model=model, needs_tokenizer=False)

    # These two can refuse the launch, which must not stop a command that does not need them.
    @cached_property
    def node_count(self) -> int:
        if not self.options.uses_slurm or (self.launch.role and self.options.runner.is_cpu):
            return 1
        return self.options.runner.nodes_for(self.launch.variant.ranks)

    @cached_property
    def given_fraction(self) -> Fraction:
        """The fraction that someone gave by hand, if anyone did."""
        launch, target = self.launch, self.target
        of_model, of_variant = map(_fraction_in, launch.model_and_variant_flags(target))
        sources = [
            ("command line", _fraction_in(self.options.engine_flags)),
            ("test", pick(launch.server_variant.mem_fraction, target) or of_variant),
            ("test", pick(launch.registration.mem_fraction, target) or of_model),
            (RUNNER_PROFILE, _fraction_in(_profile_flags(launch, self.options))),
        ]
        for source, value in sources:
            if value:
                return Fraction(value, source)
        return Fraction(None, "engine default")


def resolve(launch: Launch, options: RunOptions) -> ResolvedLaunch:
    """Reads no file and starts no process."""
    runner, target = options.runner, _target(launch, options)
    flags = overlay(
        _profile_flags(launch, options),
        declared_flags(launch),
        launch.flags(target),
        options.engine_flags,
    )
    named = canonical(flags)
    is_dummy = options.solo or named.get("--load-format") == ("dummy",)
    needs_tokenizer = not named.keys() & {"--tokenizer-path", "--skip-tokenizer-init"}
    own_timeout_s = pick(launch.registration.start_timeout, target)
    return ResolvedLaunch(
        launch=launch,
        options=options,
        target=target,
        flags=flags,
        env=runner.env | launch.env(target),
        api_key=next(iter(named.get("--api-key", ())), None),
        weights=Weights(launch.model, runner, options.root, is_dummy, needs_tokenizer),
        start_timeout_s=options.start_timeout_s or own_timeout_s or runner.start_timeout_s,
    )


def _profile_flags(launch: Launch, options: RunOptions) -> Flags:
    if launch.is_discovered and not options.rehearse:
        return {}
    return parse_flags(options.runner.args)


def declared_flags(launch: Launch) -> Flags:
    """Those that its role and its draft stand for."""
    if launch.is_disaggregated:
        return {}
    flags = draft_flags(launch.server_variant)
    if launch.role:
        flags |= role_flags(launch.role)
    return flags


def _target(launch: Launch, options: RunOptions) -> str:
    if options.runner.name in launch.runners:
        return options.runner.name
    return next((name for name in launch.runners if name != CPU), CPU)


def _fraction_in(flags: Flags) -> float | None:
    return FlagReader(flags).fraction(FRACTION_FLAG)
