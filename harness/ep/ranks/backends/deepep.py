"""DeepEP's high-throughput kernels, through `Buffer` or `ElasticBuffer`."""

import inspect
import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import deep_ep
import torch
import torch.distributed as dist

from harness.ep.job import EpJob, Mode, Operation
from harness.ep.ranks.endpoint import Endpoint, Step
from harness.ep.ranks.inputs import Batch
from harness.ep.ranks.reference import Delivery, encode
from harness.ep.ranks.rendezvous import Meeting

NVLINK_DOMAIN = 8  # what `Buffer` takes a node to be

# Rows, with their scales if FP8; local experts; weights; the tokens of each local expert.
_Received = tuple[Any, torch.Tensor, torch.Tensor, list[int]]


@contextmanager
def connect(job: EpJob, meeting: Meeting) -> Iterator[list[Endpoint]]:
    is_elastic = job.backend == "deepep-elastic"
    if job.shares_gpus:  # which the NCCL of DeepEP 2 can allow
        os.environ |= {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_NVLS_ENABLE": "0"}
        os.environ.setdefault("EP_DISABLE_GIN", "1")
    # `Buffer` uses the group only to swap handles.
    with meeting.process_group("nccl" if is_elastic else "gloo"):
        endpoint = (ElasticEndpoint if is_elastic else BufferEndpoint)(job)
        yield [endpoint]
        endpoint.buffer.destroy()


class DeepEpEndpoint(Endpoint):
    buffer: Any

    def __init__(self, job: EpJob) -> None:
        self.rank, self._ranks, self._shape = dist.get_rank(), dist.get_world_size(), job.shape

    def stage(self, batch: Batch, mode: Mode) -> None:
        rows, scales = encode(batch.tokens, mode)
        self._rows = rows if scales is None else (rows, scales)
        self._experts = batch.experts.to(getattr(deep_ep, "topk_idx_t", torch.int64))
        self._weights = batch.weights

    def steps(self, operation: Operation) -> list[Step]:
        if operation == "dispatch":
            return [self._dispatch]
        return [self._combine]

    def delivery(self) -> Delivery:
        received, experts, weights, counts = self._received
        rows, scales = received if isinstance(received, tuple) else (received, None)
        first, is_elsewhere = self.rank * self._shape.experts // self._ranks, experts < 0
        weights = weights.masked_fill(is_elsewhere, 0)
        self._shares = weights.sum(1, keepdim=True)
        experts = (experts.long() + first).masked_fill(is_elsewhere, -1)
        return Delivery(rows, scales, experts, weights, counts)

    def stage_replies(self, replies: torch.Tensor) -> None:
        self._replies = (replies * self._shares).bfloat16()  # its combine takes no weights

    def result(self) -> torch.Tensor:
        return self._result

    def early_roundings(self, operation: Operation) -> int:
        return 2  # once weighted, and once more where a node sums its own part

    @abstractmethod
    def _send(self) -> tuple[_Received, object]:
        """What came, and the handle for the combine."""

    def _dispatch(self) -> None:
        self._received, self._handle = self._send()

    def _combine(self) -> None:
        self._result: torch.Tensor = self.buffer.combine(self._replies, self._handle)[0]


class BufferEndpoint(DeepEpEndpoint):
    def __init__(self, job: EpJob) -> None:
        super().__init__(job)
        kind, ranks, row_bytes = deep_ep.Buffer, self._ranks, job.shape.row_bytes(is_fp8=False)
        configs = kind.get_dispatch_config(ranks), kind.get_combine_config(ranks)
        nvlink_bytes = max(c.get_nvl_buffer_size_hint(row_bytes, ranks) for c in configs)
        rdma_bytes = 0
        if ranks > NVLINK_DOMAIN:  # a build without NVSHMEM refuses the very question
            rdma_bytes = max(c.get_rdma_buffer_size_hint(row_bytes, ranks) for c in configs)
        spans_nodes = len({place.node for place in job.places[: min(ranks, NVLINK_DOMAIN)]}) > 1
        # CUDA IPC handles mean nothing on another host. A build without this option, such as
        # SGLang's for CUDA 12, turns to fabric handles by itself.
        has_option = "use_fabric" in inspect.signature(kind).parameters
        self.buffer = kind(
            dist.group.WORLD,
            nvlink_bytes,
            rdma_bytes,
            allow_mnnvl=spans_nodes,
            explicitly_destroy=True,
            **({"use_fabric": spans_nodes} if has_option else {}),
        )

    def _send(self) -> tuple[_Received, object]:
        layout = self.buffer.get_dispatch_layout(self._experts, self._shape.experts)
        rows, experts, weights, counts, handle, _ = self.buffer.dispatch(
            self._rows,
            num_tokens_per_rank=layout[0],
            num_tokens_per_rdma_rank=layout[1],
            num_tokens_per_expert=layout[2],
            is_token_in_rank=layout[3],
            topk_idx=self._experts,
            topk_weights=self._weights,
        )
        return (rows, experts, weights, counts), handle


class ElasticEndpoint(DeepEpEndpoint):
    def __init__(self, job: EpJob) -> None:
        super().__init__(job)
        if not hasattr(deep_ep, "ElasticBuffer"):
            raise ImportError(
                "cannot import name 'ElasticBuffer' from 'deep_ep': it is older than 2"
            )
        self.buffer = deep_ep.ElasticBuffer(
            dist.group.WORLD,
            num_max_tokens_per_rank=job.shape.tokens,
            hidden=job.shape.hidden,
            num_topk=job.shape.topk,
            deterministic=True,  # rows by source and token
            explicitly_destroy=True,
        )

    def _send(self) -> tuple[_Received, object]:
        rows, experts, weights, handle, _ = self.buffer.dispatch(
            self._rows, self._experts, self._weights, num_experts=self._shape.experts
        )
        return (rows, experts, weights, handle.num_recv_tokens_per_expert_list), handle
