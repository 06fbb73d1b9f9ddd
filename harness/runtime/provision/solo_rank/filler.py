"""GPU memory that stands for what one rank cannot allocate, such as NCCL's buffers."""

import torch

GIB = 1 << 30

_held: dict[str, torch.Tensor] = {}


def hold_filler(name: str, gib: float) -> None:
    """Only once for each name, since a draft model goes through its target's steps again."""
    if gib and name not in _held:
        torch.cuda.empty_cache()  # else it would keep the rest of a cached block from SGLang
        _held[name] = torch.empty(int(gib * GIB), dtype=torch.uint8, device="cuda")
