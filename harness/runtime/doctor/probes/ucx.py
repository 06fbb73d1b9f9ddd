"""What UCX makes of its lists of transports and devices."""

from collections.abc import Collection

from harness.runtime.doctor.probes.gids import Port

# The transports that carry data by RDMA, with their aliases.
_RDMA = {
    "rc_verbs": ("ib", "rc", "rc_v"),
    "rc_mlx5": ("ib", "rc", "rc_x"),
    "dc_mlx5": ("ib", "dc", "dc_x"),
    "ud_verbs": ("ib", "ud", "ud_v"),
    "ud_mlx5": ("ib", "ud", "ud_x"),
    "srd": ("ib",),
}


def has_cuda(tls: str) -> bool:
    """Of the CUDA transports, only cuda_copy can tell that an address is on a GPU."""
    return has_transport(tls, "cuda_copy", aliases=["cuda"])


def has_rdma(tls: str) -> bool:
    return any(has_transport(tls, name, aliases) for name, aliases in _RDMA.items())


def has_transport(tls: str, transport: str, aliases: Collection[str]) -> bool:
    names = {transport, f"\\{transport}", *aliases}  # a backslash turns aliases off
    # `^name:aux` drops a transport only in older releases, so it does not count here.
    if not tls.startswith("^"):
        names |= {f"{name}:aux" for name in names}
    return _allows(tls, names)


def has_port(net_devices: str, port: Port) -> bool:
    return _allows(net_devices, {port.name, port.device})


def _allows(setting: str, names: set[str]) -> bool:
    """`all` counts only as the first entry, and `^` only as the first character."""
    entries = setting.removeprefix("^").split(",")
    if entries[0] == "all":
        return True
    is_listed = not names.isdisjoint(entries)
    return is_listed != setting.startswith("^")
