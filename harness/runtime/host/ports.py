"""Blocks of ports, each leased by a lock in the lease folder."""

import os
import re
import socket
import time
from pathlib import Path

from harness.core.errors import InfrastructureError, InputError
from harness.core.locks import Lock, try_lock
from harness.core.progress import ProgressFn

# Below the range from which Linux picks the ports of outgoing connections.
DEFAULT_PORTS = "20000-32000"
PORTS_PER_LEASE = 64
PORTS_TIMEOUT_S = 75.0  # a closed connection keeps its port for 60 s
_ADVICE = "MOE_HARNESS_PORTS widens the range"


def port_blocks(at_least: int = 1) -> list[range]:
    text = os.environ.get("MOE_HARNESS_PORTS") or DEFAULT_PORTS
    first = last = 0
    if bounds := re.fullmatch(r"(\d{4,5})-(\d{4,5})", text):
        first, last = map(int, bounds.groups())
    # Aligned, so that runs with different ranges still lock the same blocks.
    starts = range(32, min(last, 65535) - PORTS_PER_LEASE + 1, PORTS_PER_LEASE)
    blocks = [range(start, start + PORTS_PER_LEASE) for start in starts if start >= first]
    if len(blocks) >= at_least:
        return blocks
    needed = (at_least + 1) * PORTS_PER_LEASE
    raise InputError(
        f"MOE_HARNESS_PORTS={text}: give {needed} ports or more, as in {DEFAULT_PORTS}"
    )


def wait_for_ports(folder: Path, timeout_s: float, say: ProgressFn) -> tuple[range, Lock]:
    deadline = time.monotonic() + min(timeout_s, PORTS_TIMEOUT_S)
    if not (taken := _take_ports(folder)):
        say(f"waiting for a block of ports; {_ADVICE}")
    while not taken:
        if time.monotonic() > deadline:
            raise InfrastructureError(f"no block of ports is free; {_ADVICE}")
        time.sleep(0.1)
        taken = _take_ports(folder)
    return taken


def _take_ports(folder: Path) -> tuple[range, Lock] | None:
    for block in port_blocks():
        if lock := try_lock(folder / f"ports-{block.start}.lock"):
            if all(map(_is_free, block)):
                return block, lock
            lock.release()
    return None


def _is_free(port: int) -> bool:
    # On every address and without SO_REUSEADDR: as strict as any of the engine's own binds.
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
