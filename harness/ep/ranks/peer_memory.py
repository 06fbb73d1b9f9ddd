"""Buffers that every rank can read and write on every other."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from harness.ep.ranks.gpu import RankGpu
from harness.ep.ranks.rendezvous import Meeting

# The driver exports whole blocks of this size, so two buffers must not share one.
IPC_BLOCK_BYTES = 2 << 20


@dataclass(frozen=True)
class Shared:
    own: torch.Tensor  # bytes
    peers: torch.Tensor  # its address on each rank, as this process sees it

    def rows(self, dtype: torch.dtype, width: int) -> torch.Tensor:
        return self.own.view(dtype).view(-1, width)


@contextmanager
def share(
    sizes_bytes: Mapping[str, int], gpu: RankGpu, meeting: Meeting
) -> Iterator[dict[int, dict[str, Shared]]]:
    """The named buffers of each rank that this process runs."""
    buffers: dict[int, dict[str, Shared]] = {rank: {} for rank in meeting.own}
    strangers = [rank for rank in range(meeting.size) if rank not in meeting.own]
    opened: list[int] = []
    for name, size in sizes_bytes.items():
        padding = 0
        if strangers:
            padding = -size % IPC_BLOCK_BYTES
        own = {rank: gpu.allocate(size + padding).zero_()[:size] for rank in meeting.own}
        addresses = {rank: memory.data_ptr() for rank, memory in own.items()}
        if strangers:
            exports = meeting.all_gather(list(map(gpu.export, own.values())))
            addresses |= {rank: gpu.open(exports[rank]) for rank in strangers}
            opened += map(addresses.__getitem__, strangers)
        for rank, memory in own.items():
            peers = torch.tensor([addresses[peer] for peer in range(meeting.size)])
            buffers[rank][name] = Shared(memory, peers.to(memory.device))
    gpu.synchronize()  # or a late zero would wipe out a peer's first signal
    meeting.barrier()
    yield buffers

    # Not after a failure, when peers may still use them and the process ends anyway.
    gpu.synchronize()
    for address in opened:
        gpu.close(address)
    meeting.barrier()
    for of_rank in buffers.values():
        for buffer in of_rank.values():
            gpu.free(buffer.own)
