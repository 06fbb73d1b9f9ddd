"""Command-line flags as a mapping, so that a later source can override an earlier one."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from harness.core.errors import InputError

Flags = dict[str, tuple[str, ...]]


def parse_flags(args: Sequence[str]) -> Flags:
    """Read `--a=1`, `--a`, `1` and `--a 1` alike."""
    if not isinstance(args, list | tuple) or not all(isinstance(arg, str) for arg in args):
        raise InputError('args must be a list of strings, such as ["--page-size=64"]')
    flags: Flags = {}
    name = None
    for word in _words(args):
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            flags[name] = (value,) if equals else ()
        elif name is None:
            raise InputError(f"{word!r} is not a flag: server flags start with --")
        else:
            flags[name] += (word,)
    return flags


def overlay(*layers: Flags) -> Flags:
    """Later layers win, and come last, so that they also beat another spelling of their flag."""
    flags: Flags = {}
    for layer in layers:
        flags = {name: values for name, values in flags.items() if name not in layer} | layer
    return flags


def render_flags(flags: Mapping[str, Sequence[str]]) -> list[str]:
    words = []
    for name, values in flags.items():
        # argparse would take a separate value that starts with a dash for a flag.
        if len(values) == 1 and values[0].startswith("-"):
            words.append(f"{name}={values[0]}")
        else:
            words += [name, *values]
    return words


def _words(args: Sequence[str]) -> Iterator[str]:
    for arg in args:
        if not re.match(r"--[^=\s]+\s", arg):
            yield arg
            continue
        name, rest = [*arg.split(maxsplit=1), ""][:2]
        if rest.startswith(("{", "[")):  # shell splitting would strip the quotes from JSON
            yield from (name, rest)
            continue
        try:
            yield from shlex.split(arg)
        except ValueError as error:
            raise InputError(f"cannot split the value of {name}: {error}") from None
