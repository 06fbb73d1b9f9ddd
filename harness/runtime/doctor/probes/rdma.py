"""RDMA ports, the mlx5 library, and the kernel's support for a NIC to reach a GPU."""

import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

from harness.runtime.doctor.probes.request import Facts, ProbeRequest, attempt
from harness.runtime.doctor.snapshot import Unknown

ROOT = Path("/")

_LIBRARY_NAMES = ("libmlx5.so", "libmlx5.so.1")  # in NCCL's order
_PEER_MEMORY = (
    "sys/module/nvidia_peermem",
    "sys/kernel/mm/memory_peers/nv_mem",
    "sys/kernel/mm/memory_peers/nv_mem_nc",
)


def ports(probe_request: ProbeRequest) -> Facts:
    found = sorted(ROOT.glob("sys/class/infiniband/*/ports/*"))
    for port in found:
        for name in ("state", "link_layer", "rate"):
            file = port / name
            yield attempt(f"port.{port.parts[-3]}:{port.name}.{name}", lambda: word_in(file))  # noqa: B023
    active = [word_in(port / "state") for port in found].count("ACTIVE")
    yield from {"rdma.active_ports": active, "rdma.is_up": active > 0}.items()
    # The ports of one card are PCI functions of one device. Virtual functions are no ports.
    devices = ((port.parent.parent / "device").resolve() for port in found)
    cards = Counter(d.with_suffix("") for d in devices if not (d / "physfn").exists())
    yield "rdma.ports_per_card", max(cards.values(), default=Unknown("no NIC is visible"))
    verbs = ROOT.glob("dev/infiniband/uverbs*")
    yield "rdma.accessible", any(os.access(path, os.R_OK | os.W_OK) for path in verbs)


def word_in(file: Path) -> str:
    return file.read_text().rpartition(": ")[2].strip()  # as in "4: ACTIVE"


def library(probe_request: ProbeRequest) -> Facts:
    path = _find_library(probe_request.whole_env().get("LD_LIBRARY_PATH", ""))
    yield "libmlx5.found", path is not None
    if path:
        yield "libmlx5.path", str(path.resolve())
        # Read, not loaded: a broken library must not crash the harness.
        minors = list(map(int, re.findall(rb"MLX5_1\.(\d+)\0", path.read_bytes())))
        if minors:
            yield "libmlx5.version", f"1.{max(minors)}"
        else:
            yield "libmlx5.version", Unknown("it names none")


def _find_library(search_path: str) -> Path | None:
    ldconfig = shutil.which("ldconfig", path=f"/sbin:/usr/sbin:{os.defpath}") or "ldconfig"
    cache = subprocess.run([ldconfig, "-p"], capture_output=True, timeout=60, check=True).stdout
    cached = [Path(os.fsdecode(path)) for path in re.findall(rb"=> (.*/libmlx5\.so.*)", cache)]
    folders = [*map(Path, filter(None, search_path.split(":"))), *(p.parent for p in cached)]
    candidates = (folder / name for name in _LIBRARY_NAMES for folder in folders)
    return next(filter(os.path.isfile, candidates), None)


def kernel(probe_request: ProbeRequest) -> Facts:
    yield "kernel.release", os.uname().release
    if (ROOT / "sys/module").is_dir():
        yield "kernel.peer_memory", any((ROOT / path).exists() for path in _PEER_MEMORY)
    else:
        yield "kernel.peer_memory", Unknown("/sys/module is hidden")
    yield "kernel.gdrcopy", (ROOT / "dev/gdrdrv").exists()
    channels = list(ROOT.glob("dev/nvidia-caps-imex-channels/channel*"))
    yield "kernel.imex_channels", len(channels)
    yield "kernel.imex_accessible", any(os.access(path, os.R_OK) for path in channels)
    settings = ROOT / "proc/driver/nvidia/params"
    yield attempt("kernel.peer_mapping", lambda: "PeerMappingOverride=1" in settings.read_text())
