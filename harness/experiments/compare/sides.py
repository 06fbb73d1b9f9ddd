"""The two ways to start the launch."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from harness.core import secrets
from harness.core.disaggregated import Disaggregated
from harness.core.errors import InputError
from harness.core.flags import Flags, overlay, parse_flags, render_flags
from harness.core.per_runner import check_variables, env_by_runner, pick
from harness.core.progress import ProgressFn
from harness.core.registration import Launch
from harness.core.variant import Variant
from harness.engines.command import check_user_settings
from harness.engines.installation import find_python, parse_version
from harness.experiments.compare.sequential_test import SideName
from harness.runtime.options import RunOptions
from harness.serving.engine_choice import find_engine, uses_own_cpu_engine
from harness.serving.resolved_launch import ResolvedLaunch, resolve


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What one side adds to the options that both share."""

    python: str | None = None
    version: str | None = None
    flags: Flags = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)

    @property
    def words(self) -> list[str]:
        variables = (f"{name}={value}" for name, value in self.env.items())
        return [*variables, *filter(None, [self.python]), *render_flags(self.flags)]


@dataclass(frozen=True)
class Side:
    name: SideName
    settings: Settings
    options: RunOptions

    def resolve(self, launch: Launch) -> ResolvedLaunch:
        target = resolve(launch, self.options).target
        return resolve(_with_variables(launch, self.settings.env, target), self.options)


def read_settings(
    side: SideName,
    python: str | None,
    version: str | None,
    args: Sequence[str],
    variables: Sequence[str],
) -> Settings:
    try:
        flags, env = parse_flags(args), dict(map(_read_variable, variables))
        secrets.learn(flags, env)
        check_variables(env)
        check_user_settings(flags, env)
        if python:
            find_python(python)
        if version:
            parse_version(version)
    except InputError as error:
        raise InputError(f"{side}: {error}") from None
    return Settings(python=python, version=version, flags=flags, env=env)


def make_side(name: SideName, settings: Settings, shared: RunOptions, say: ProgressFn) -> Side:
    python = settings.python or shared.engine_python
    if not python and "PYTHONPATH" in settings.env and uses_own_cpu_engine(shared):
        # Unless it is named, that engine is inspected without PYTHONPATH.
        python = str(find_engine(shared, say).python)
    options = replace(
        shared,
        # The probe of the engine and SGLang's own files see only the profile's variables.
        runner=msgspec.structs.replace(shared.runner, env=shared.runner.env | settings.env),
        engine_python=python,
        engine_version=parse_version(settings.version)
        if settings.version
        else shared.engine_version,
        engine_flags=overlay(shared.engine_flags, settings.flags),
    )
    return Side(name, settings, options)


def _read_variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"a variable is given as NAME=VALUE, and {text!r} has no =")
    if name == "PYTHONPATH":
        value = os.pathsep.join(map(_existing_path, filter(None, value.split(os.pathsep))))
    return name, value


def _existing_path(text: str) -> str:
    """Python passes over a misspelt folder, and then both sides would be the same engine."""
    path = Path(text).expanduser().absolute()
    if not path.exists():
        raise InputError(f"PYTHONPATH names {text}, which does not exist")
    return str(path)


def _with_variables(launch: Launch, env: Mapping[str, str], runner: str) -> Launch:
    """They go into the variant, since the test's own would beat those of the profile."""

    def extend(variant: Variant) -> Variant:
        return replace(variant, env={**(pick(env_by_runner(variant.env), runner) or {}), **env})

    def extend_role(role: Variant | Sequence[Variant]) -> list[Variant]:
        return [extend(role)] if isinstance(role, Variant) else list(map(extend, role))

    if launch.whole:
        return _with_variables(launch.whole, env, runner).servers[launch.peers.index(launch)]
    if isinstance(whole := launch.variant, Disaggregated):
        prefill, decode = extend_role(whole.prefill), extend_role(whole.decode)
        return replace(launch, variant=replace(whole, prefill=prefill, decode=decode))
    return replace(launch, variant=extend(whole))
