"""Checks on the values that tests pass in."""

from collections.abc import Callable

from harness.core.errors import InputError
from harness.core.per_runner import check_each


def check_count(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise InputError(f"{name} must be a whole number of 1 or more, not {value!r}")


def check_seconds(name: str, setting: object) -> None:
    _check_numbers(name, setting, "a positive number of seconds", lambda s: 0 < s < float("inf"))


def check_fraction(name: str, setting: object) -> None:
    _check_numbers(name, setting, "a number between 0 and 1", lambda f: 0 < f <= 1)


def check_runner_names(runners: object) -> None:
    is_list = isinstance(runners, list | tuple) and all(isinstance(r, str) for r in runners)
    if not is_list or not runners:
        raise InputError('runners must be a list of names, such as ["8-gpu-h200"]')


def _check_numbers(name: str, setting: object, wanted: str, ok: Callable[[float], bool]) -> None:
    def check(value: object) -> None:
        if isinstance(value, bool) or not isinstance(value, int | float) or not ok(value):
            raise InputError(f"{name} must be {wanted}, not {value!r}")

    if setting is not None:
        check_each(setting, check)
