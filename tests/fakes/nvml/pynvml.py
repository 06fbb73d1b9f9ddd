"""A machine with $FAKE_GPUS H200s, each using as much memory as $FAKE_STATE/used_gib says.

A living process adds what it wrote to $FAKE_STATE/held-PID. $FAKE_CARD is another NAME:MIB.
GPU $FAKE_LOST cannot be opened. The processes in $FAKE_STATE/holders each show 30 GiB.
"""

import os
from pathlib import Path
from types import SimpleNamespace

NVML_ERROR_LIBRARY_NOT_FOUND, NVML_ERROR_DRIVER_NOT_LOADED = 12, 9
_NAME, _MIB = os.environ.get("FAKE_CARD", "NVIDIA H200:143771").split(":")


class NVMLError(Exception):
    value = 18


def _init():
    if os.environ["FAKE_GPUS"] == "broken":
        raise NVMLError("Driver/library version mismatch")


def _memory(index):
    file = Path(os.environ["FAKE_STATE"], "used_gib")
    used_gib = float(file.read_text() or 0) if file.exists() else 0.5
    for held in file.parent.glob("held-*"):
        if Path("/proc", held.name.removeprefix("held-")).exists():
            used_gib += float(held.read_text())
    total, used = int(_MIB) << 20, used_gib * 2**30
    return SimpleNamespace(total=total, used=used, free=total - used)


def _handle(index):
    if str(index) == os.environ.get("FAKE_LOST"):
        raise NVMLError("GPU is lost")
    return index


def _processes(index):
    file = Path(os.environ["FAKE_STATE"], "holders")
    pids = file.read_text().split() if file.exists() else []
    return [SimpleNamespace(pid=int(pid), usedGpuMemory=30 << 30) for pid in pids]


def _unsupported(*args):
    raise NVMLError("Not Supported")


def _next_xid(events, timeout_ms):
    file = Path(os.environ["FAKE_STATE"], "xid")
    if not file.exists() or not (xid := file.read_text()):
        raise NVMLError("Timeout")
    file.unlink()
    return SimpleNamespace(device=0, eventData=int(xid))


globals().update(
    NVML_MEMORY_ERROR_TYPE_UNCORRECTED=1,
    NVML_VOLATILE_ECC=0,
    nvmlEventTypeXidCriticalError=8,
    nvmlEventSetCreate=object,
    nvmlEventSetFree=id,
    nvmlEventSetWait_v2=_next_xid,
    nvmlDeviceRegisterEvents=lambda *args: None,
    nvmlDeviceGetIndex=int,
    nvmlDeviceGetUtilizationRates=_unsupported,
    nvmlDeviceGetPowerUsage=_unsupported,
    nvmlDeviceGetTotalEccErrors=_unsupported,
    nvmlInit=_init,
    nvmlSystemGetDriverVersion=lambda: "580.1",
    nvmlDeviceGetCount=lambda: int(os.environ["FAKE_GPUS"]),
    nvmlDeviceGetHandleByIndex=_handle,
    nvmlDeviceGetUUID=lambda index: f"GPU-{index}{os.environ.get('FAKE_UUID', 'abc')}",
    nvmlDeviceGetName=lambda index: _NAME,
    nvmlDeviceGetMemoryInfo=_memory,
    nvmlDeviceGetComputeRunningProcesses=_processes,
)
