"""The driver and the GPUs, through NVML."""

import ctypes
import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import pynvml

from harness.core.errors import HostUnusableError, InputError
from harness.runtime.doctor.probes.request import Facts, ProbeRequest, attempt
from harness.runtime.doctor.snapshot import Fact, Unknown
from harness.runtime.host.gpu_users import cuda_users, describe_holder
from harness.runtime.host.gpus import Gpu, driver_version, list_gpus

# More than the driver keeps for itself.
IN_USE_GIB = 1

_SLOWDOWNS = {0x08: "hardware slowdown", 0x20: "heat", 0x40: "great heat", 0x80: "the power brake"}
_COMPUTE_MODES = ("default", "exclusive", "prohibited", "exclusive")
_FABRIC_STATES = ("none", "not started", "in progress", "ready")


def probe(probe_request: ProbeRequest) -> Facts:
    try:
        found, version = list_gpus(), driver_version()
    except (HostUnusableError, InputError) as error:
        if isinstance(error, InputError):
            yield "gpus.error", str(error)
        else:
            yield from {"driver.state": "broken", "driver.error": str(error)}.items()
        yield from dict.fromkeys(
            ("driver", "gpus", "gpu"), Unknown("no GPU could be listed")
        ).items()
        return
    yield "driver.state", "ok" if version else "absent"
    yield "driver.version", version
    yield "gpus.count", len(gpus := found.gpus)
    yield from ((f"lost_gpu.{n}.error", fault) for n, fault in enumerate(found.lost))
    if version:
        yield attempt("driver.cuda", _driver_cuda)
    if probe_request.gpu_uuids is not None:
        gpus = [gpu for gpu in gpus if gpu.uuid in probe_request.gpu_uuids]
    if not gpus:
        return
    yield "gpus.model", ", ".join(sorted({gpu.name for gpu in gpus}))
    for gpu in gpus:
        yield from _one_gpu(gpu)
    domain = cache(lambda: _nvlink_domain(gpus[0].handle()))
    yield attempt("gpus.nvlink_domain", domain)
    yield attempt("gpus.is_grace_rack", lambda: platform.machine() == "aarch64" and bool(domain()))
    if any(gpu.process_ids() or gpu.held_gib() > IN_USE_GIB for gpu in gpus):
        # In a container NVML's process ids may be the host's, so look for the device too.
        yield "gpus.users", ", ".join(map(describe_holder, cuda_users())) or None


def _one_gpu(gpu: Gpu) -> Facts:
    handle = gpu.handle()
    rows = cache(lambda: pynvml.nvmlDeviceGetRemappedRows(handle))
    links = cache(lambda: _nvlinks(handle))
    readers: dict[str, Callable[[], Fact | None]] = {
        "name": lambda: gpu.name,
        "uuid": lambda: gpu.uuid,
        "total_gib": lambda: round(gpu.total_gib, 2),
        "used_gib": lambda: round(gpu.held_gib(), 2),
        "holders": lambda: _holders(handle),
        "mig": lambda: bool(pynvml.nvmlDeviceGetMigMode(handle)[0]),
        "compute_mode": lambda: _COMPUTE_MODES[int(pynvml.nvmlDeviceGetComputeMode(handle))],
        "ecc_errors": gpu.uncorrected_ecc_errors,
        "remapped_rows": lambda: sum(rows()[:2]),
        "remap_pending": lambda: bool(rows()[2]),
        "remap_failed": lambda: bool(rows()[3]),
        "slowdown": lambda: _slowdown(handle),
        "nvlinks_up": lambda: links().count(True),
        "nvlinks_down": lambda: links().count(False),
        "fabric": lambda: _fabric_state(handle),
    }
    yield from (attempt(f"gpu.{gpu.index}.{name}", read) for name, read in readers.items())


def _driver_cuda() -> str:
    major, rest = divmod(pynvml.nvmlSystemGetCudaDriverVersion_v2(), 1000)
    return f"{major}.{rest // 10}"


def _holders(handle: object) -> str | None:
    holders = []
    for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
        holder = describe_holder(process.pid)
        if process.usedGpuMemory:
            holder += f" with {process.usedGpuMemory / 2**30:.1f} GiB"
        holders.append(holder)
    return ", ".join(holders) or None


def _slowdown(handle: object) -> str | None:
    mask = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    return " and ".join(reason for bit, reason in _SLOWDOWNS.items() if mask & bit) or None


def _nvlinks(handle: object) -> list[bool]:
    """NVML refuses the first link that a GPU does not have."""
    links = [bool(pynvml.nvmlDeviceGetNvLinkState(handle, 0))]
    with suppress(pynvml.NVMLError):
        for link in range(1, pynvml.NVML_NVLINK_MAX_LINKS):
            links.append(bool(pynvml.nvmlDeviceGetNvLinkState(handle, link)))
    return links


def _fabric(handle: object) -> Any:
    """CUDA 14 drops the plain call, and older drivers and bindings lack the versioned one."""
    with suppress(AttributeError, pynvml.NVMLError):
        info = pynvml.c_nvmlGpuFabricInfo_v2_t()
        pynvml.nvmlDeviceGetGpuFabricInfoV(handle, ctypes.byref(info))
        return info
    info = pynvml.c_nvmlGpuFabricInfo_t()
    pynvml.nvmlDeviceGetGpuFabricInfo(handle, ctypes.byref(info))
    return info


def _fabric_state(handle: object) -> str:
    info = _fabric(handle)
    state = _FABRIC_STATES[int(info.state)]
    if state == "ready" and info.status:
        return "failed"
    return state


def _nvlink_domain(handle: object) -> str | None:
    info = _fabric(handle)
    field = ctypes.byref(info, type(info).clusterUuid.offset)  # which is text in older bindings
    cluster = ctypes.string_at(field, 16)
    if not any(cluster):
        return None
    return f"{cluster.hex()}.{info.cliqueId}"
