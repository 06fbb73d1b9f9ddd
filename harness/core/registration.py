"""What a test file declares, and the launches that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.core.disaggregated import AnyVariant, Disaggregated, Role, roles_of
from harness.core.errors import InputError
from harness.core.flags import Flags, overlay, parse_flags
from harness.core.model import NO_MODEL, Model
from harness.core.per_runner import PerRunner, env_by_runner, pick, runners_named
from harness.core.validation import check_fraction, check_runner_names, check_seconds
from harness.core.variant import Variant

DEFAULT_EST_TIME_S = 600
SMOKE_SUITE = "smoke"


@dataclass(frozen=True)
class Registration:
    model: Model
    variants: Sequence[AnyVariant]
    runners: Sequence[str]
    suite: str | Sequence[str]
    est_time: PerRunner[float] = DEFAULT_EST_TIME_S
    mem_fraction: PerRunner[float] | None = None
    start_timeout: PerRunner[float] | None = None
    disabled: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model):
            raise InputError(f'register() takes Model("org/name") first, not {self.model!r}')
        is_listed = isinstance(self.suite, str | list | tuple) and self.suite
        if not (is_listed and all(isinstance(name, str) and name for name in self.suites)):
            raise InputError(f"suite must be a name or a list of names, not {self.suite!r}")
        for name in (name for name in self.suites if "," in name):
            raise InputError(f"--suite could not select {name!r}; give several suites as a list")
        if self.disabled is not None and not (isinstance(self.disabled, str) and self.disabled):
            raise InputError(f"disabled takes the reason as text, not {self.disabled!r}")
        check_runner_names(self.runners)
        check_seconds("est_time", self.est_time)
        check_seconds("start_timeout", self.start_timeout)
        check_fraction("mem_fraction", self.mem_fraction)
        self._check_variants()

    @property
    def suites(self) -> list[str]:
        if isinstance(self.suite, str):
            return [self.suite]
        return list(dict.fromkeys(self.suite))

    @property
    def has_model(self) -> bool:
        return self.model.id != NO_MODEL

    def _check_variants(self) -> None:
        variants = self.variants
        is_list = isinstance(variants, list | tuple)
        if not (is_list and variants and all(isinstance(each, AnyVariant) for each in variants)):
            raise InputError("variants must be a list, such as [Variant(tp=8)]")
        names = [name for variant in variants for name in _names_in(variant)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two variants are named {twice[0]}: give one a name=")
        for variant in variants:
            if extra := set(variant.runners or ()) - set(self.runners):
                raise InputError(f"{variant.name} names {min(extra)}, which the file does not")


@dataclass(frozen=True, eq=False)
class Launch:
    """One variant of one file: the unit that gets a server.

    Each role of a disaggregated variant is a launch too, which is planned and tuned by itself.
    """

    file: str  # relative to the project's root
    registration: Registration
    variant: AnyVariant
    # Found in one of SGLang's files, whose server gets no flag from the profile or the planner.
    is_discovered: bool = False
    fraction_lines: Sequence[str] = ()  # where such a file sets its own fraction
    role: Role | None = None
    whole: "Launch | None" = None  # the disaggregated launch that it is a role of

    @property
    def id(self) -> str:
        return f"{self.file}[{self.variant.name}]"

    @property
    def model(self) -> Model:
        return self.registration.model

    @property
    def runners(self) -> Sequence[str]:
        return self.variant.runners or self.registration.runners

    @property
    def is_disaggregated(self) -> bool:
        return isinstance(self.variant, Disaggregated)

    @cached_property
    def servers(self) -> list["Launch"]:
        """Its roles, or else itself."""
        if not isinstance(self.variant, Disaggregated):
            return [self]
        return [
            Launch(self.file, self.registration, role.variant, role=role, whole=self)
            for role in roles_of(self.variant)
        ]

    @property
    def peers(self) -> list["Launch"]:
        """All the servers of the launch that it is a role of, or else its own."""
        return (self.whole or self).servers

    @property
    def server_variant(self) -> Variant:
        assert isinstance(self.variant, Variant), "a disaggregated launch has several servers"
        return self.variant

    @property
    def names(self) -> list[str]:
        """Those that select it: its own, and those of its roles or of its whole."""
        if self.whole:
            return [self.variant.name, self.whole.variant.name]
        return _names_in(self.variant)

    @property
    def _settings(self) -> list[Model | Variant]:
        """What gives it flags and variables. A later one overrides an earlier."""
        if isinstance(self.variant, Disaggregated):
            return [self.model]
        return [self.model, self.variant]

    def flags(self, runner: str) -> Flags:
        return overlay(*self.model_and_variant_flags(runner))

    def model_and_variant_flags(self, runner: str) -> list[Flags]:
        return [parse_flags(pick(part.args, runner) or ()) for part in self._settings]

    def env(self, runner: str) -> dict[str, str]:
        env: dict[str, str] = {}
        for part in self._settings:
            env |= pick(env_by_runner(part.env), runner) or {}
        return env

    def est_time(self, runner: str) -> float:
        return pick(self.registration.est_time, runner) or DEFAULT_EST_TIME_S

    def runners_named(self) -> set[str]:
        """Every runner that the declaration mentions, so that a misspelt one can be refused."""
        file, variants = self.registration, [server.server_variant for server in self.servers]
        parts: list[Model | Variant] = [self.model, *variants]
        return set(file.runners) | runners_named(
            file.est_time,
            file.mem_fraction,
            file.start_timeout,
            *(variant.mem_fraction for variant in variants),
            *(part.args for part in parts),
            *(env_by_runner(part.env) for part in parts),
        )


def _names_in(variant: AnyVariant) -> list[str]:
    if isinstance(variant, Disaggregated):
        return [variant.name, *(role.variant.name for role in roles_of(variant))]
    return [variant.name]
