import os
from collections.abc import Callable, Iterator

import msgspec

from harness.core.errors import HarnessError
from harness.runtime.doctor.snapshot import Fact, Unknown

# Without persistence mode, NVML may take seconds to start.
TIMEOUT_S = 15.0

Facts = Iterator[tuple[str, Fact | Unknown | None]]  # None does not apply, and is left out


class ProbeRequest(msgspec.Struct, frozen=True, kw_only=True):
    """What the probes need to know of the launch, if there is one."""

    env: dict[str, str] = {}  # what it adds to the node's own
    pythons: list[str] = []  # the first that has SGLang is the engine
    engine_env: dict[str, str] = {}  # for finding its packages
    out: str | None = "."
    model_path: str | None = None
    gpu_uuids: list[str] | None = None  # all that are visible unless given
    timeout_s: float = TIMEOUT_S

    def whole_env(self) -> dict[str, str]:
        return os.environ | self.env


def why_unknown(error: Exception) -> Unknown:
    if isinstance(error, HarnessError | OSError) or "NVML" in type(error).__name__:
        return Unknown(str(error))
    return Unknown(repr(error))


def attempt(name: str, read: Callable[[], Fact | None]) -> tuple[str, Fact | Unknown | None]:
    """Read one fact. If that fails, only this fact is unknown."""
    try:
        return name, read()
    except Exception as error:
        return name, why_unknown(error)
