"""torch.distributed: NCCL on GPUs, and gloo on CPUs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from harness.ep.job import EpJob, Mode, Operation
from harness.ep.ranks.endpoint import Endpoint, Step
from harness.ep.ranks.inputs import Batch
from harness.ep.ranks.reference import Delivery, encode
from harness.ep.ranks.rendezvous import Meeting

TRANSFER_BYTES = {"cuda": 1 << 28, "cpu": 1 << 20}


@contextmanager
def connect(job: EpJob, meeting: Meeting) -> Iterator[list[Endpoint]]:
    if job.shares_gpus:  # NCCL refuses two ranks of one host on one GPU
        os.environ |= {"NCCL_HOSTID": f"ep-rank{meeting.own[0]}", "NCCL_IB_DISABLE": "1"}
    with meeting.process_group("gloo" if job.places[0].gpu is None else "nccl"):
        yield [CollectiveEndpoint(job.shape.experts)]


class CollectiveEndpoint(Endpoint):
    def __init__(self, experts: int) -> None:
        self.rank = dist.get_rank()
        self._ranks: int = dist.get_world_size()
        self._width = experts // self._ranks

    def stage(self, batch: Batch, mode: Mode) -> None:
        self._batch, self._mode = batch, mode

    def steps(self, operation: Operation) -> list[Step]:
        steps = {"dispatch": self._dispatch, "combine": self._combine, "all-reduce": self._reduce}
        return [steps[operation]]

    def delivery(self) -> Delivery:
        rows, scales, experts, weights = self._received
        is_elsewhere = experts // self._width != self.rank
        counts = (experts[~is_elsewhere] % self._width).bincount(minlength=self._width)
        experts, weights = experts.masked_fill(is_elsewhere, -1), weights * ~is_elsewhere
        return Delivery(rows, scales, experts, weights, counts.tolist())

    def stage_replies(self, replies: torch.Tensor) -> None:
        self._replies = replies

    def result(self) -> torch.Tensor:
        return self._result

    def early_roundings(self, operation: Operation) -> int:
        if operation == "all-reduce":
            return self._ranks - 2  # at each hop of a ring
        return 0

    def transfer(self, source: int, target: int) -> tuple[Step, int] | None:
        if self.rank not in (source, target):
            return None
        device = self._batch.tokens.device
        payload = torch.ones(TRANSFER_BYTES[device.type], dtype=torch.uint8, device=device)

        def move() -> None:
            if self.rank == source:
                dist.send(payload, target)
            else:
                dist.recv(payload, source)

        return move, payload.nbytes

    def _dispatch(self) -> None:
        batch = self._batch
        ranks = torch.arange(self._ranks, device=batch.experts.device)
        goes_to = (batch.experts // self._width == ranks[:, None, None]).any(2)
        self._targets, self._sent = goes_to.nonzero(as_tuple=True)
        outgoing = goes_to.sum(1)
        incoming = torch.empty_like(outgoing)
        dist.all_to_all_single(incoming, outgoing)
        self._incoming, self._outgoing = incoming.tolist(), outgoing.tolist()

        def send(part: torch.Tensor) -> torch.Tensor:
            # gloo knows no FP8
            rows = (part.view(torch.uint8) if part.element_size() == 1 else part)[self._sent]
            return _all_to_all(rows, self._incoming, self._outgoing).view(part.dtype)

        rows, scales = encode(batch.tokens, self._mode)
        if scales is not None:
            scales = send(scales)
        self._received = send(rows), scales, send(batch.experts), send(batch.weights)

    def _combine(self) -> None:
        batch, sent = self._batch, self._sent
        replies = _all_to_all(self._replies, self._outgoing, self._incoming)
        is_there = batch.experts[sent] // self._width == self._targets[:, None]
        terms = replies * (batch.weights[sent] * is_there).sum(1, keepdim=True)
        total = terms.new_zeros(batch.tokens.shape).index_add_(0, sent, terms)
        self._result = total.bfloat16()

    def _reduce(self) -> None:
        self._result = self._batch.tokens.clone()
        dist.all_reduce(self._result)


def _all_to_all(rows: torch.Tensor, incoming: list[int], outgoing: list[int]) -> torch.Tensor:
    received = rows.new_empty(sum(incoming), rows.shape[1])
    dist.all_to_all_single(received, rows, incoming, outgoing)
    return received
