"""Collectives that answer as if every peer held what rank 0 holds.

Shapes and allocations are those of the real launch, and values mean nothing. A reduction leaves
its tensor as it is, since SGLang also gathers token ids by summing them.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch.distributed as dist
from torch import Tensor

from harness.runtime.provision.solo_rank.settings import MirrorError, report

BACKEND = "mirror"

_COLLECTIVE = re.compile(r"gather|reduce|scatter|broadcast|all_?to_?all|send|recv")


def _gather(output: Tensor, mine: Tensor, ranks: int) -> None:
    if output.numel() != ranks * mine.numel():
        raise MirrorError("an all-gather of unequal parts")
    output.view(ranks, mine.numel()).copy_(mine.reshape(1, mine.numel()))


def _scatter(output: Tensor, whole: Tensor) -> None:
    output.copy_(whole.reshape(-1)[: output.numel()].view_as(output))


def _exchange(output: Tensor, mine: Tensor) -> None:
    if output.numel() != mine.numel():
        raise MirrorError("an all-to-all of unequal parts")
    output.copy_(mine.reshape(output.shape))


def _check_root(root: int) -> None:
    if root != 0:
        raise MirrorError("a broadcast from another rank")


def refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **options: object) -> NoReturn:
        raise MirrorError(what)

    return refuse


class _Done(dist.Work):  # type: ignore[misc]
    def wait(self, *args: object, **options: object) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


class MirrorGroup(dist.ProcessGroup):  # type: ignore[misc]
    def getBackendName(self) -> str:  # noqa: N802
        return BACKEND

    def barrier(self, opts: object = None) -> _Done:
        return _Done()

    def allreduce(self, tensors: object, opts: object = None) -> _Done:
        return _Done()

    def broadcast(self, tensors: object, opts: Any) -> _Done:
        _check_root(opts.rootRank)
        return _Done()

    def allgather(
        self, outputs: Sequence[Sequence[Tensor]], tensors: Sequence[Tensor], opts: object = None
    ) -> _Done:
        for part in outputs[0]:
            _gather(part, tensors[0], 1)
        return _Done()

    def gather(self, outputs: Any, tensors: Sequence[Tensor], opts: Any) -> _Done:
        return self.allgather(outputs, tensors) if opts.rootRank == 0 else _Done()

    def all_gather_single(self, output: Tensor, mine: Tensor, opts: object = None) -> _Done:
        _gather(output, mine, self.size())
        return _Done()

    def reduce_scatter(
        self, outputs: Sequence[Tensor], parts: Sequence[Sequence[Tensor]], opts: object = None
    ) -> _Done:
        _scatter(outputs[0], parts[0][0])
        return _Done()

    def reduce_scatter_single(self, output: Tensor, whole: Tensor, opts: object = None) -> _Done:
        _scatter(output, whole)
        return _Done()

    def all_to_all_single(self, output: Tensor, mine: Tensor, *sizes_and_opts: object) -> _Done:
        _exchange(output, mine)
        return _Done()

    # As torch 2.11 names them.
    _allgather_base, _reduce_scatter_base = all_gather_single, reduce_scatter_single
    alltoall_base = all_to_all_single


for _name in filter(_COLLECTIVE.search, dir(dist.ProcessGroup)):
    if _name not in vars(MirrorGroup) and not _name.startswith("__"):
        setattr(MirrorGroup, _name, refusal(f"the collective {_name}"))


class MirrorNccl:
    """Stands for SGLang's own binding of NCCL, which it uses inside CUDA graphs."""

    def __init__(self, group: Any, device: object, **options: object) -> None:
        self.rank, self.world_size, self.group, self.device = 0, group.size(), group, device
        self.available = self.disabled = True
        report("NCCL")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # as torch.compile asks for
            raise AttributeError(name)
        raise MirrorError(f"NCCL's {name}")

    @contextmanager
    def change_state(self, enable: bool | None = None, stream: object = None) -> Iterator[None]:
        before, self.disabled = self.disabled, enable is False
        try:
            yield
        finally:
            self.disabled = before

    def all_reduce(self, tensor: Tensor, op: object = None) -> None:
        pass

    def outplace_all_reduce(self, in_tensor: Tensor, out_tensor: Any = None, **_: object) -> Tensor:
        return in_tensor.clone() if out_tensor is None else out_tensor.copy_(in_tensor)

    def all_gather(self, output_tensor: Tensor, input_tensor: Tensor, **_: object) -> None:
        _gather(output_tensor, input_tensor, self.world_size)

    def reduce_scatter(self, output_tensor: Tensor, input_tensor: Tensor, **_: object) -> None:
        _scatter(output_tensor, input_tensor)

    def all_to_all_single(self, output_tensor: Tensor, input_tensor: Tensor) -> None:
        _exchange(output_tensor, input_tensor)

    def broadcast(self, tensor: Tensor, src: int) -> None:
        _check_root(src)

    def group_start(self) -> None:
        pass

    def group_end(self) -> None:
        pass


def start_world(init_process_group: Callable[..., None], ranks: int) -> None:
    def create(store: object, rank: int, size: int, timeout: object) -> MirrorGroup:
        return MirrorGroup(rank, size)

    dist.Backend.register_backend(BACKEND, create, devices=["cpu", "cuda"])
    init_process_group(BACKEND, store=dist.HashStore(), world_size=ranks, rank=0)
