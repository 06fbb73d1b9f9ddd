"""Free space, network interfaces and environment variables."""

import os
import re
import socket
import tempfile
from pathlib import Path

from harness.core.paths import cache_folder
from harness.runtime.doctor.probes.request import Facts, ProbeRequest
from harness.runtime.host.gpus import GIB

_SETTINGS = re.compile(
    r"(NCCL|TORCH_NCCL|NVSHMEM|EP|DEEPEP|GLOO|MSCCLPP)_\w+|LD_(LIBRARY_PATH|PRELOAD)"
    r"|CUDA_(VISIBLE_DEVICES|LAUNCH_BLOCKING|DEVICE_MAX_CONNECTIONS)"
)


def settings(probe_request: ProbeRequest) -> Facts:
    env = probe_request.whole_env()
    yield from ((f"env.{name}", env[name]) for name in sorted(filter(_SETTINGS.fullmatch, env)))


def network(probe_request: ProbeRequest) -> Facts:
    env, names = probe_request.whole_env(), [name for _, name in socket.if_nameindex()]
    yield "network.interfaces", ", ".join(names)
    unmatched = []
    if (wanted := env.get("NCCL_SOCKET_IFNAME")) and not any(_nccl_takes(n, wanted) for n in names):
        unmatched.append(f"NCCL_SOCKET_IFNAME={wanted}")
    if (wanted := env.get("GLOO_SOCKET_IFNAME")) and set(wanted.split(",")) - {"", *names}:
        unmatched.append(f"GLOO_SOCKET_IFNAME={wanted}")
    yield "network.unmatched", " and ".join(unmatched) or None


def _nccl_takes(interface: str, wanted: str) -> bool:
    """A list of prefixes. `^` excludes them, and `=` makes them whole names."""
    entries = tuple(entry.partition(":")[0] for entry in wanted.lstrip("^=").split(",") if entry)
    if not entries:
        return True
    is_excluding = wanted.startswith("^")
    if "=" in wanted[:2]:
        return (interface in entries) != is_excluding
    return interface.startswith(entries) != is_excluding


def shared_memory(probe_request: ProbeRequest) -> Facts:
    room = os.statvfs("/dev/shm")
    if room.f_blocks:  # else it has no limit
        yield "shm.total_gib", round(room.f_blocks * room.f_frsize / GIB, 3)
        yield "shm.free_gib", round(room.f_bavail * room.f_frsize / GIB, 3)


def disks(probe_request: ProbeRequest) -> Facts:
    if probe_request.model_path:
        yield "model.path", probe_request.model_path
        yield "model.found", Path(probe_request.model_path).exists()
    folders = {"cache": cache_folder(), "tmp": Path(tempfile.gettempdir())}
    if probe_request.out:
        folders["out"] = Path(probe_request.out)
    for name, folder in folders.items():
        room = os.statvfs(next(filter(os.path.exists, (folder, *folder.absolute().parents))))
        if not room.f_blocks or room.f_flag & os.ST_RDONLY:  # no limit, or no room by design
            continue
        yield f"disk.{name}.path", str(folder.absolute())
        yield f"disk.{name}.free_gib", round(room.f_bavail * room.f_frsize / GIB, 2)
