"""What SGLang's start-up log says about GPU memory. Its GB are GiB."""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

# A start-up takes far fewer, and a long log must not hold up a teardown.
_MAX_START_UP_LINES = 100_000

_FREE_BEFORE_LOAD = re.compile(r"Load weight begin\. avail mem=(\d+(?:\.\d+)?)")
_FREE_AFTER_LOAD = re.compile(r"Load weight end\..* avail mem=(\d+(?:\.\d+)?)")
_KV_TOKENS = re.compile(r"max_total_num_tokens=(\d+)")
# The features that SGLang turns off when memory is short, without failing.
_OPTIONAL_FEATURES = {
    "prefill graphs": re.compile(
        r"Disabling auto-selected prefill CUDA graph: only (?P<free>\d+\.\d+) GiB"
        r".* at least (?P<needed>\d+\.\d+) GiB"
    ),
    "all-reduce fusion": re.compile(r"workspace preflight: .*probe failed on at least one rank"),
    "FlashInfer's prefill autotune": re.compile(r"autotune skipped: not enough free memory"),
}
# The probe raised an error of its own, so that its failure says nothing of memory.
_FUSION_ERROR = "workspace preflight probe failed ("


@dataclass
class MemoryLog:
    free_before_load_gib: float | None = None
    free_after_load_gib: float | None = None
    kv_tokens: int | None = None
    # By feature: how many GiB were lacking, where the log says.
    features_off: dict[str, float | None] = field(default_factory=dict)

    @property
    def ends_while_loading(self) -> bool:
        return bool(self.free_before_load_gib) and self.free_after_load_gib is None

    @property
    def lowest_fraction(self) -> float | None:
        """The one that the weights take up by themselves."""
        if not self.free_before_load_gib or self.free_after_load_gib is None:
            return None
        return 1 - self.free_after_load_gib / self.free_before_load_gib


def start_up_lines(log_file: Path) -> Iterator[str]:
    with suppress(OSError), log_file.open(errors="replace") as lines:
        for line in itertools.islice(lines, _MAX_START_UP_LINES):
            yield line
            if _KV_TOKENS.search(line):  # the scheduler's, once all is allocated
                return


def read_memory_lines(lines: Iterable[str]) -> MemoryLog:
    log, is_fusion_broken = MemoryLog(), False
    for line in lines:
        is_fusion_broken |= _FUSION_ERROR in line
        # A draft model's lines come after the target's, and begin with its weights in place.
        if log.free_after_load_gib is None and (match := _FREE_BEFORE_LOAD.search(line)):
            log.free_before_load_gib = _worst(log.free_before_load_gib, float(match[1]))
        if match := _FREE_AFTER_LOAD.search(line):
            log.free_after_load_gib = _worst(log.free_after_load_gib, float(match[1]))
        if match := _KV_TOKENS.search(line):
            log.kv_tokens = int(match[1])
        for feature, pattern in _OPTIONAL_FEATURES.items():
            if match := pattern.search(line):
                log.features_off[feature] = _lacking_gib(match)
    if is_fusion_broken:
        log.features_off.pop("all-reduce fusion", None)
    return log


def _lacking_gib(match: re.Match[str]) -> float | None:
    if not match.groups():
        return None
    return float(match["needed"]) - float(match["free"])


def _worst(so_far_gib: float | None, gib: float) -> float:
    """The rank with the least memory decides for all."""
    if so_far_gib is None:
        return gib
    return min(so_far_gib, gib)
