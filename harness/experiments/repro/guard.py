"""Let a log set server flags, and nothing that runs code or touches files."""

import functools
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from harness.core.attempt_folders import NOT_RECORDED
from harness.core.files import convert, read_toml
from harness.core.flags import Flags
from harness.core.secret_places import HIDDEN
from harness.engines.command import OWNED_FLAGS
from harness.engines.disaggregation import MOONCAKE_VARIABLES

_FLAG = re.compile(r"--[a-z0-9-]+")
_PLAIN_VALUE = re.compile(r"\w[\w.+,-]*|-\d+")
_NUMBER = re.compile(r"-?[\d.]+(e-?\d+)?")
_TUNING_VARIABLE = re.compile(
    r"(SGLANG|SGL|NCCL|TORCH_NCCL|NVSHMEM|DEEPEP|EP|PYTORCH)_\w+"
    r"|CUDA_(LAUNCH_BLOCKING|MODULE_LOADING|DEVICE_MAX_CONNECTIONS)"
    rf"|{MOONCAKE_VARIABLES}|UCX_(TLS|IB_GID_INDEX)"
)
# They say where a launch ran, not how.
_PLACEMENT_VARIABLE = re.compile(
    r"PATH|LANG|CI|no_proxy|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|HOME|VERSION)|SGLANG_HOST_IP"
    r"|NVIDIA_(REQUIRE_|DRIVER_|PRODUCT_|VISIBLE_)\w+|(LC|SLURM|MOE_HARNESS|HF)_\w+"
)
_RISKY_VARIABLE = re.compile(
    r"PLUGIN|PATH|DIR|FILE|_SO_|_LIB|EXTERNAL|PLATFORM|HOST|IFNAME|_NET\b|BOOTSTRAP"
)
_PLAIN_SETTING = re.compile(r"[\w.,:=^+-]*")


class ReplayPolicy(msgspec.Struct):
    risky_words: list[str]
    risky_flags: list[str]
    dump: dict[str, str | int | float | bool]


@functools.cache
def policy() -> ReplayPolicy:
    path = Path(__file__).with_name("flags.toml")
    return convert(read_toml(path), ReplayPolicy, path)


def vet_flags(flags: Flags, allowed: Collection[str]) -> tuple[Flags, Flags]:
    """Those that may be replayed, and those that are withheld."""
    safe = {n: values for n, values in flags.items() if n in allowed or not _is_risky(n, values)}
    return safe, {name: values for name, values in flags.items() if name not in safe}


def vet_env(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that tune the engine, without those that name a file, a plugin or a host."""
    return {
        name: value
        for name, value in env.items()
        if _TUNING_VARIABLE.fullmatch(name)
        and not _RISKY_VARIABLE.search(name)
        and _PLAIN_SETTING.fullmatch(value)
    }


def variables_left_out(original: Mapping[str, str], here: Mapping[str, str]) -> dict[str, str]:
    """Those of the original that the replay lacks, or has another value for."""
    return {
        name: value
        for name, value in original.items()
        if value not in (here.get(name), NOT_RECORDED)
        and not (value == HIDDEN and name in here)
        and not _PLACEMENT_VARIABLE.fullmatch(name)
    }


def _is_risky(name: str, values: tuple[str, ...]) -> bool:
    rules = policy()
    if not _FLAG.fullmatch(name) or not all(map(_PLAIN_VALUE.fullmatch, values)):
        return True
    if name[2:].replace("-", "_") in rules.dump and name not in rules.risky_flags:
        return "path" in name
    # Any other name may abbreviate anything, so it gets no value that could name a file.
    if not all(map(_NUMBER.fullmatch, values)):
        return True
    has_risky_word = any(f"-{word}" in name for word in rules.risky_words)
    return has_risky_word or any(f.startswith(name) for f in (*rules.risky_flags, *OWNED_FLAGS))
