"""The GPUs that this process may use, through NVML."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import pynvml

from harness.core.errors import HostUnusableError, InputError
from harness.runtime.host.deadline import within

GIB = 1 << 30
START_TIMEOUT_S = 60

_NO_PERMISSION = 4  # one of NVML's return codes
_ON_GRACE = re.compile(r"\bG[BH]\d+\b")  # as in GH200 and GB300


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    total_gib: float
    unreadable_before: int = 0

    @property
    def cuda_index(self) -> int:
        """NVML numbers the GPUs that cannot be opened too, and CUDA does not."""
        return self.index - self.unreadable_before

    def held_gib(self) -> float:
        """The memory that a new server could not have."""
        if not _ON_GRACE.search(self.name):
            return self.used_gib()
        # There Linux manages it, and counts cached files and the pages of past processes as used.
        with _nvml_errors(f"listing the processes of GPU {self.index}"):
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle())
        sizes = [process.usedGpuMemory for process in processes]
        if None in sizes:
            return self.used_gib()
        return float(sum(sizes)) / GIB

    def used_gib(self) -> float:
        return self.used_and_free_gib()[0]

    def used_and_free_gib(self) -> tuple[float, float]:
        with _nvml_errors(f"reading the memory of GPU {self.index}"):
            memory = pynvml.nvmlDeviceGetMemoryInfo(self.handle())
        return memory.used / GIB, memory.free / GIB

    def process_ids(self) -> list[int]:
        """Who holds memory. In a container these may be the host's ids, or missing."""
        try:
            return [p.pid for p in pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle())]
        except pynvml.NVMLError:
            return []

    def uncorrected_ecc_errors(self) -> int:
        """Since the driver was loaded. Raises NVML's own error."""
        kind, since = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        return int(pynvml.nvmlDeviceGetTotalEccErrors(self.handle(), kind, since))

    def state(self) -> dict[str, object]:
        """What NVML can still tell about this GPU."""
        queries: dict[str, Callable[[object], object]] = {
            "used_gib": lambda gpu: round(pynvml.nvmlDeviceGetMemoryInfo(gpu).used / GIB, 2),
            "busy_percent": lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
            "power_w": lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
            "uncorrected_ecc_errors": lambda gpu: self.uncorrected_ecc_errors(),
        }
        state: dict[str, object] = {"index": self.index, "pids": self.process_ids()}
        for name, query in queries.items():
            try:
                state[name] = query(self.handle())
            except pynvml.NVMLError as error:
                state[name] = f"unknown: {error}"
        return state

    def handle(self) -> object:
        return pynvml.nvmlDeviceGetHandleByIndex(self.index)


@dataclass(frozen=True)
class GpuList:
    gpus: list[Gpu] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # each as in "GPU 7 (GPU is lost)"


def visible_gpus() -> list[Gpu]:
    return list_gpus().gpus


def machine_id(gpus: Sequence[Gpu]) -> str | None:
    """A name for the machine that has them. Its host name would change with each container."""
    return min((gpu.uuid for gpu in gpus), default=None)


def list_gpus() -> GpuList:
    try:
        return within(START_TIMEOUT_S, _list_gpus)
    except TimeoutError:
        raise HostUnusableError(f"NVML gave no answer in {START_TIMEOUT_S} s") from None


def _list_gpus() -> GpuList:
    selection = os.environ.get("CUDA_VISIBLE_DEVICES")
    if selection == "" or not _has_driver():
        return GpuList()
    with _nvml_errors("listing the GPUs"):
        count = pynvml.nvmlDeviceGetCount()
    gpus: list[Gpu] = []
    faults = {}
    for index in range(count):
        try:
            gpus.append(_describe(index, unreadable_before=index - len(gpus)))
        except pynvml.NVMLError as error:
            if error.value != _NO_PERMISSION:  # which means that another job has it
                faults[str(index)] = f"GPU {index} ({error})"
    found = GpuList(gpus, list(faults.values()))
    if selection is not None and (gpus or faults):
        found = _select(gpus, faults, selection)
    if found.lost and not found.gpus:  # it must not pass for a machine without GPUs
        raise HostUnusableError(f"NVML cannot open {', '.join(found.lost)}")
    return found


def _select(gpus: Sequence[Gpu], faults: Mapping[str, str], selection: str) -> GpuList:
    entries = [entry.strip() for entry in selection.split(",")]
    lost = [faults[entry] for entry in entries if entry in faults]
    rest = [entry for entry in entries if entry not in faults]
    # A lost GPU's UUID cannot be read, so one that matches no other is taken for it.
    unknown = [e for e in rest if e.startswith("GPU-") and not any(_names(e, g) for g in gpus)]
    if faults and unknown:
        lost, rest = list(faults.values()), [entry for entry in rest if entry not in unknown]
    return GpuList(select_gpus(gpus, ",".join(rest)), lost)


def select_gpus(gpus: Sequence[Gpu], selection: str) -> list[Gpu]:
    """Apply CUDA_VISIBLE_DEVICES: indices or UUID prefixes, ended early by a negative index."""
    chosen: list[Gpu] = []
    for entry in filter(None, (entry.strip() for entry in selection.split(","))):
        if entry.startswith("-") or entry in ("none", "NoDevFiles"):
            break
        matches = [gpu for gpu in gpus if _names(entry, gpu)]
        if len(matches) != 1 or matches[0] in chosen:
            raise InputError(
                f"CUDA_VISIBLE_DEVICES={selection}: {entry} does not name one more of this "
                f"machine's {len(gpus)} GPUs"
            )
        chosen += matches
    return chosen


def _names(entry: str, gpu: Gpu) -> bool:
    return entry == str(gpu.index) or gpu.uuid.startswith(entry)


def driver_version() -> str | None:
    with _nvml_errors("reading the driver's version"):
        if not _has_driver():
            return None
        return str(pynvml.nvmlSystemGetDriverVersion())


@functools.cache
def _has_driver() -> bool:
    absent = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
    with _nvml_errors("starting"):
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            # A broken driver must not pass for a machine without GPUs.
            if error.value not in absent:
                raise
            return False
    return True


def _describe(index: int, unreadable_before: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    total_gib = pynvml.nvmlDeviceGetMemoryInfo(handle).total / GIB
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    return Gpu(index, uuid, name, total_gib, unreadable_before)


@contextmanager
def _nvml_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        raise HostUnusableError(f"NVML failed while {doing}: {error}") from None
