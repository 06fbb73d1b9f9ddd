"""The resource limits that a server inherits from this process."""

import resource
from pathlib import Path

from harness.runtime.doctor.probes.request import Facts, ProbeRequest, attempt

_CAP_IPC_LOCK = 14
_EVERY_USER = ["0", "0", "4294967295"]  # the uid_map of the first user namespace


def probe(probe_request: ProbeRequest) -> Facts:
    soft, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    yield "limits.locked_memory", _size(soft)
    yield "limits.locked_memory_hard", _size(hard)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield "limits.open_files", soft
    yield "limits.open_files_hard", hard
    yield attempt("limits.ipc_lock", _has_ipc_lock)


def _size(limit: int) -> str:
    return "unlimited" if limit == resource.RLIM_INFINITY else f"{limit >> 10} KiB"


def _has_ipc_lock() -> bool:
    """RDMA heeds the capability only in the first user namespace, so not in rootless containers."""
    users = Path("/proc/self/uid_map")
    if users.exists() and users.read_text().split() != _EVERY_USER:
        return False
    status = Path("/proc/self/status").read_text()
    effective = status.partition("CapEff:")[2].split()[0]
    return bool(int(effective, 16) & (1 << _CAP_IPC_LOCK))
