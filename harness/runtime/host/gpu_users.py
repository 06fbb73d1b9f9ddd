"""Which process is behind an id that NVML gives. In a container, those ids may be the host's."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

CUDA_DEVICE = "/dev/nvidia-uvm"
# Linux gives the machine's own pid namespace this inode number.
_HOST_PID_NAMESPACE = 0xEFFFFFFC


def cuda_users() -> list[int]:
    """The processes here that are seen to have CUDA open."""
    users = []
    for pid in psutil.pids():
        with suppress(OSError):
            if _has_cuda_open(pid):
                users.append(pid)
    return users


def is_holder_here(pid: int) -> bool:
    """Whether the process with that id here is the one that NVML means."""
    try:
        return _has_cuda_open(pid)
    except PermissionError:  # another user's
        return Path("/proc/self/ns/pid").stat().st_ino == _HOST_PID_NAMESPACE
    except OSError:
        return False


def describe_holder(pid: int) -> str:
    """Never the command line, which may hold a secret."""
    with suppress(psutil.Error):
        if is_holder_here(pid):
            process = psutil.Process(pid)
            return f"{process.name()} (pid {pid}, user {process.username()})"
    return f"pid {pid} (outside this container, or gone)"


def _has_cuda_open(pid: int) -> bool:
    files = map(os.path.realpath, Path(f"/proc/{pid}/fd").iterdir())
    return pid != os.getpid() and CUDA_DEVICE in files
