"""What a test file declares, and the launches that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    variants: Sequence[Variant]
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
        return list(self.suite)

    @property
    def has_model(self) -> bool:
        return self.model.id != NO_MODEL

    def _check_variants(self) -> None:
        variants = self.variants
        is_list = isinstance(variants, list | tuple)
        if not (is_list and variants and all(isinstance(each, Variant) for each in variants)):
            raise InputError("variants must be a list, such as [Variant(tp=8)]")
        names = [variant.name for variant in variants]
        for variant in variants:
            if names.count(variant.name) > 1:
                raise InputError(f"two variants are named {variant.name}: give one a name=")
            if extra := set(variant.runners or ()) - set(self.runners):
                raise InputError(f"{variant.name} names {min(extra)}, which the file does not")


@dataclass(frozen=True, eq=False)
class Launch:
    """One variant of one file: the unit that gets a server."""

    file: str  # relative to the project's root
    registration: Registration
    variant: Variant
    # Found in one of SGLang's files, whose server gets no flag from the profile or the planner.
    is_discovered: bool = False
    fraction_lines: Sequence[str] = ()  # where such a file sets its own fraction

    @property
    def id(self) -> str:
        return f"{self.file}[{self.variant.name}]"

    @property
    def model(self) -> Model:
        return self.registration.model

    @property
    def runners(self) -> Sequence[str]:
        return self.variant.runners or self.registration.runners

    def flags(self, runner: str) -> Flags:
        return overlay(*self.model_and_variant_flags(runner))

    def model_and_variant_flags(self, runner: str) -> list[Flags]:
        return [parse_flags(pick(part.args, runner) or ()) for part in (self.model, self.variant)]

    def env(self, runner: str) -> dict[str, str]:
        model, variant = (env_by_runner(part.env) for part in (self.model, self.variant))
        return {**(pick(model, runner) or {}), **(pick(variant, runner) or {})}

    def est_time(self, runner: str) -> float:
        return pick(self.registration.est_time, runner) or DEFAULT_EST_TIME_S

    def runners_named(self) -> set[str]:
        """Every runner that the declaration mentions, so that a misspelt one can be refused."""
        file, model, variant = self.registration, self.model, self.variant
        return set(file.runners) | runners_named(
            file.est_time,
            file.mem_fraction,
            file.start_timeout,
            variant.mem_fraction,
            *(part.args for part in (model, variant)),
            *(env_by_runner(part.env) for part in (model, variant)),
        )
