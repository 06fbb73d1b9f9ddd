"""The RDMA ports that a process here can use, with their GID tables."""

import os
from dataclasses import dataclass
from ipaddress import IPv6Address
from pathlib import Path

from harness.runtime.doctor.probes import rdma

# What an unused entry reads as. So does an entry of another network namespace.
_EMPTY = (IPv6Address("::"), IPv6Address("fe80::"))


@dataclass(frozen=True)
class Port:
    device: str
    name: str  # as in mlx5_0:1
    gids: dict[int, IPv6Address] | None  # by index; None unless it is a RoCE port

    def has_gid(self, index: int | None) -> bool:
        """With no `index`, the library picks an entry. InfiniBand has its LIDs to go by."""
        if self.gids is None:
            return True
        if index is None:
            return bool(self.gids)
        return index in self.gids

    def is_link_local(self, index: int | None) -> bool:
        """Whether every GID that could be picked is one that routers do not forward."""
        choices = [gid for at, gid in (self.gids or {}).items() if index in (None, at)]
        return bool(choices) and all(gid.exploded.startswith("fe80:") for gid in choices)


def open_ports() -> list[Port]:
    """A container may list all of the host's NICs, and be able to open only some."""
    ports = []
    for verbs in rdma.ROOT.glob("sys/class/infiniband_verbs/uverbs*"):
        if not os.access(rdma.ROOT / "dev/infiniband" / verbs.name, os.R_OK | os.W_OK):
            continue
        device = rdma.word_in(verbs / "ibdev")
        for folder in (rdma.ROOT / "sys/class/infiniband" / device).glob("ports/*"):
            if rdma.word_in(folder / "state") == "ACTIVE":
                ports.append(Port(device, f"{device}:{folder.name}", _roce_gids(folder)))
    return sorted(ports, key=lambda port: port.name)


def _roce_gids(port: Path) -> dict[int, IPv6Address] | None:
    if rdma.word_in(port / "link_layer") != "Ethernet":
        return None
    table = {int(file.name): IPv6Address(rdma.word_in(file)) for file in (port / "gids").iterdir()}
    return {index: table[index] for index in sorted(table) if table[index] not in _EMPTY}
