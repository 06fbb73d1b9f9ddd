"""How the processes find each other and wait for each other, on the host."""

import itertools
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

# The watchdog ends a stalled job long before, and can tell which rank is at fault.
PATIENCE = timedelta(hours=24)


def open_store(rank: int) -> dist.Store:
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    # Left to itself, the store listens on every interface.
    listener = None
    if rank == 0:
        listener = socket.create_server((host, port)).detach()
    return dist.TCPStore(
        host, port, is_master=rank == 0, timeout=PATIENCE, master_listen_fd=listener
    )


class Meeting:
    """Some of the ranks. This process speaks for `own` of them."""

    def __init__(self, store: dist.Store, name: str, own: list[int], size: int) -> None:
        self.own, self.size = own, size
        self._store, self._topics = store, (f"{name}/{n}" for n in itertools.count())

    def all_gather(self, own_values: list[bytes]) -> list[bytes]:
        topic = next(self._topics)
        for rank, value in zip(self.own, own_values, strict=True):
            self._store.set(f"{topic}/{rank}", value)
        return [self._store.get(f"{topic}/{rank}") for rank in range(self.size)]

    def barrier(self) -> None:
        self.all_gather([b"here"] * len(self.own))

    @contextmanager
    def process_group(self, library: str) -> Iterator[None]:
        """Make these ranks torch's default group."""
        store = dist.PrefixStore(next(self._topics), self._store)
        device = None
        if library == "nccl":
            device = torch.device("cuda", torch.cuda.current_device())
        dist.init_process_group(
            library,
            store=store,
            rank=self.own[0],
            world_size=self.size,
            timeout=PATIENCE,
            device_id=device,
        )
        yield
        self.barrier()  # not after a failure, when it would never end
        dist.destroy_process_group()

    def adjourn(self) -> None:
        """Rank 0 has the store, so it leaves last."""
        if 0 in self.own:
            self.barrier()
            return
        topic = next(self._topics)
        for rank in self.own:
            self._store.set(f"{topic}/{rank}", b"gone")
