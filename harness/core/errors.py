"""Errors that are reported by their message alone, and the exit codes they lead to."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    INFRASTRUCTURE = 3
    NOTHING_SELECTED = 5


class HarnessError(Exception):
    exit_code = ExitCode.FAILED


class InputError(HarnessError):
    """An option, a registration or a file is wrong."""

    exit_code = ExitCode.BAD_INPUT


class ServerError(HarnessError):
    """The server did not start, died, or failed a request."""


class InfrastructureError(HarnessError):
    """The machine is at fault, and other launches may still work."""

    exit_code = ExitCode.INFRASTRUCTURE


class HostUnusableError(InfrastructureError):
    """The machine is in a state that would spoil every later launch."""


class GpuBusyError(InfrastructureError):
    """Memory is held on a GPU that the launch needs. It may be free for the next one."""


class NodeLostError(InfrastructureError):
    """A node of the server no longer answers."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error message about an unknown name."""
    choices = sorted(filter(None, known))
    if close := get_close_matches(word.lower(), choices, n=1, cutoff=0.8):
        return f"did you mean {close[0]}?"
    return f"choose from {', '.join(choices) or '(none)'}"
