"""The address at which the other nodes reach this one."""

import os
import socket
from ipaddress import ip_address

import psutil

from harness.core.errors import InfrastructureError


def own_address(name: str, *peers: str) -> tuple[str, str | None]:
    """The address and its interface. `name` and `peers` are Slurm's NodeAddr of each node."""
    try:
        address = socket.gethostbyname(name)
        # Debian and Ubuntu resolve a machine's own name to 127.0.1.1.
        if ip_address(address).is_loopback and address != name:
            others = filter(None, (*peers, os.environ.get("SLURM_LAUNCH_NODE_IPADDR")))
            address = _source_towards(next(others, address))
    except OSError as error:
        raise InfrastructureError(f"cannot find an IPv4 address for {name}: {error}") from None
    interfaces = psutil.net_if_addrs().items()
    return address, next((i for i, own in interfaces if address in (a.address for a in own)), None)


def _source_towards(peer: str) -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
        route.connect((peer, 9))  # only chooses a route; nothing is sent
        return str(route.getsockname()[0])
