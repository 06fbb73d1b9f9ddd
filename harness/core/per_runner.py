"""Settings that a test may give once, or once per runner: {"8-gpu-b200": x, "default": y}."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from harness.core import secrets
from harness.core.errors import InputError
from harness.core.flags import parse_flags

T = TypeVar("T")
PerRunner: TypeAlias = T | Mapping[str, T]
Args: TypeAlias = PerRunner[Sequence[str]]
Env: TypeAlias = PerRunner[Mapping[str, str]]

DEFAULT = "default"


def pick(setting: PerRunner[T], runner: str) -> T | None:
    if not isinstance(setting, Mapping):
        return setting
    chosen: T | None = setting.get(runner, setting.get(DEFAULT))
    return chosen


def env_by_runner(env: Env) -> Mapping[str, Any]:
    """An environment is a mapping already, so only a mapping of mappings is per runner."""
    if isinstance(env, Mapping) and any(isinstance(value, Mapping) for value in env.values()):
        return env
    return {DEFAULT: env}


def runners_named(*settings: object) -> set[str]:
    tables = (setting for setting in settings if isinstance(setting, Mapping))
    return {runner for table in tables for runner in table} - {DEFAULT}


def check_each(setting: object, check: Callable[[Any], object]) -> None:
    if not isinstance(setting, Mapping):
        check(setting)
        return
    for value in setting.values():
        check(value)


def check_args_and_env(args: Args, env: Env) -> None:
    """Also takes note of their secrets, before anything can print them."""
    check_each(args, lambda words: secrets.learn(parse_flags(words)))
    check_each(env_by_runner(env), check_variables)
    check_each(env_by_runner(env), secrets.learn)


def check_variables(variables: object) -> None:
    if not isinstance(variables, Mapping):
        raise InputError('env must be a mapping, such as {"NCCL_DEBUG": "WARN"}')
    for name, value in variables.items():
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise InputError(f"env: {name!r} is not a variable name")
        if not isinstance(value, str) or "\0" in value:
            raise InputError(f"env: the value of {name} must be a string")
