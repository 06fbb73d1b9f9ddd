"""Our own kernels, in csrc/.

No rank may overwrite what a peer still reads. That holds without barriers of its own as long as
dispatches and combines alternate: the wait in each proves that every peer is done with the last.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from harness.ep.job import FIXED_SLOT_MODES, FP8_MODES, SCALE_CHANNELS, EpJob, Mode, Operation
from harness.ep.ranks.endpoint import Endpoint, Step
from harness.ep.ranks.gpu import RankGpu, Stream
from harness.ep.ranks.inputs import Batch
from harness.ep.ranks.peer_memory import Shared, share
from harness.ep.ranks.reference import Delivery
from harness.ep.ranks.rendezvous import Meeting
from harness.ep.reports import Timeout

PHASES = ("layout", "dispatch", "combine", "all-reduce")
WARP, VECTOR_BYTES = 32, 16
MAX_THREADS, VECTOR_THREADS = 1024, 256


@contextmanager
def connect(job: EpJob, meeting: Meeting) -> Iterator[list[Endpoint]]:
    shape, ranks, gpu = job.shape, meeting.size, RankGpu(job.shape)
    inbox_rows = max(
        shape.tokens_in(mode) * (shape.experts if mode in FIXED_SLOT_MODES else ranks)
        for mode in job.modes
    )
    row_bytes = shape.row_bytes(is_fp8=False)
    sizes_bytes = {
        "flags": 4 * len(PHASES) * ranks,
        "num_tokens_per_rank": 4 * ranks * ranks,
        "num_tokens_per_expert": 4 * shape.experts,
        "inbox": inbox_rows * row_bytes,
        "scales": inbox_rows * 4 * shape.hidden // SCALE_CHANNELS,
        "experts": inbox_rows * 4 * shape.topk,
        "weights": inbox_rows * 4 * shape.topk,
        "replies": inbox_rows * row_bytes,
        "tokens": shape.tokens * row_bytes,
        "sums": shape.tokens * row_bytes,
    }
    with share(sizes_bytes, gpu, meeting) as buffers:
        endpoints = [KernelEndpoint(job, r, ranks, buffers[r], Stream(gpu)) for r in meeting.own]
        gpu.synchronize()
        yield list(endpoints)


class KernelEndpoint(Endpoint):
    def __init__(
        self, job: EpJob, rank: int, ranks: int, shared: dict[str, Shared], stream: Stream
    ) -> None:
        self.rank, self._ranks, self._job, self._shape = rank, ranks, job, job.shape
        self._shared, self._stream = shared, stream
        self._tokens = shared["tokens"].rows(torch.bfloat16, job.shape.hidden)
        self._sums = shared["sums"].rows(torch.bfloat16, job.shape.hidden)
        # One of each for every choice of every token. csrc/ says what they hold.
        choices = (job.shape.tokens, job.shape.topk)
        self._experts, self._slots, self._rows, self._weights, self._shares = (
            self._tokens.new_zeros(choices, dtype=dtype)
            for dtype in [torch.int32] * 3 + [torch.float32] * 2
        )
        self._progress = self._experts.new_zeros(3)
        self._row_vectors = job.shape.row_bytes(is_fp8=False) // VECTOR_BYTES
        self._graphs: dict[Operation, Step] = {}

    def stream(self) -> AbstractContextManager[object]:
        return self._stream.current()

    def stage(self, batch: Batch, mode: Mode) -> None:
        self._mode, self._count = mode, len(batch.tokens)
        self._is_packed = mode not in FIXED_SLOT_MODES
        self._tokens[: self._count] = batch.tokens
        self._experts[: self._count] = batch.experts
        self._weights[: self._count] = batch.weights
        self._sums[: self._count] = math.nan  # so that an unwritten result cannot pass
        if mode == "graph":  # which has one size, so the rest is padding
            self._experts[self._count : self._shape.tokens_in(mode)] = -1

    def steps(self, operation: Operation) -> list[Step]:
        make = {"dispatch": self._dispatch, "combine": self._combine, "all-reduce": self._reduce}
        if self._mode != "graph":
            return make[operation](self._count)
        if operation not in self._graphs:
            self._graphs[operation] = self.fused(make[operation](self._shape.tokens_in("graph")))
        return [self._graphs[operation]]

    def delivery(self) -> Delivery:
        shape, shared = self._shape, self._shared
        counts = shared["num_tokens_per_expert"].own.view(torch.int32).view(self._ranks, -1).cpu()
        if self._is_packed:
            to_ranks = shared["num_tokens_per_rank"].rows(torch.int32, self._ranks).cpu()
            self._filled: slice | torch.Tensor = slice(int(to_ranks[:, self.rank].sum()))
        else:
            is_filled = torch.arange(shape.tokens_in(self._mode)) < counts.T[..., None]
            self._filled = is_filled.flatten().nonzero()[:, 0].to(self._tokens.device)

        def filled(name: str, dtype: torch.dtype, width: int) -> torch.Tensor:
            return shared[name].rows(dtype, width)[self._filled]

        if self._mode in FP8_MODES:
            rows = filled("inbox", torch.uint8, shape.hidden).view(torch.float8_e4m3fn)
            scales = filled("scales", torch.float32, shape.hidden // SCALE_CHANNELS)
        else:
            rows, scales = filled("inbox", torch.bfloat16, shape.hidden), None
        experts = filled("experts", torch.int32, shape.topk).long()
        weights = filled("weights", torch.float32, shape.topk)
        return Delivery(rows, scales, experts, weights, counts.sum(0).tolist())

    def stage_replies(self, replies: torch.Tensor) -> None:
        self._shared["replies"].rows(torch.bfloat16, self._shape.hidden)[self._filled] = replies

    def result(self) -> torch.Tensor:
        return self._sums[: self._count]

    def timeout(self, case: str) -> Timeout | None:
        step, missing, phase = self._progress.tolist()
        awaited = [peer for peer in range(self._ranks) if missing >> peer & 1]
        if not awaited:
            return None
        return Timeout(self.rank, case, step, PHASES[phase], awaited)

    def transfer(self, source: int, target: int) -> tuple[Step, int] | None:
        if source != self.rank:
            return None
        own, inboxes = self._shared["replies"].own, self._shared["inbox"].peers
        vectors = min(len(own), 1 << 30) // VECTOR_BYTES
        push = self._per_vector("push", vectors, own, inboxes, target, vectors)
        return push, vectors * VECTOR_BYTES

    def delay(self, duration_us: int) -> None:
        self._stream.launcher("delay", 1, 1, duration_us)()

    def fused(self, steps: list[Step]) -> Step:
        return self._stream.graph_of(steps)

    def _dispatch(self, count: int) -> list[Step]:
        shared, is_packed, where = self._shared, self._is_packed, (self.rank, self._ranks)
        totals = shared["num_tokens_per_rank"]
        layout = self._stream.launcher(
            "layout",
            self._ranks if is_packed else self._shape.experts,
            _threads_for(count),
            *(self._experts, self._weights, self._slots, self._shares),
            totals.peers if is_packed else None,
            shared["num_tokens_per_expert"].peers,
            *(count, *where),
        )
        send = self._stream.launcher(
            "dispatch",
            count,
            self._row_threads(2 if self._mode in FP8_MODES else 1),
            *(self._tokens, self._experts, self._weights, self._slots, self._rows),
            totals.own if is_packed else None,
            shared["inbox"].peers,
            shared["scales"].peers if self._mode in FP8_MODES else None,
            *(shared["experts"].peers, shared["weights"].peers),
            *(self._shape.tokens_in(self._mode), *where),
        )
        agreement = self._barrier("layout") if is_packed else []
        return [layout, *agreement, send, *self._barrier("dispatch")]

    def _combine(self, count: int) -> list[Step]:
        gather = self._stream.launcher(
            "combine",
            count,
            self._row_threads(2),
            *(self._sums, self._experts, self._rows, self._shares),
            *(self._shared["replies"].peers, self._ranks),
        )
        return [*self._barrier("combine"), gather]

    def _reduce(self, count: int) -> list[Step]:
        vectors = count * self._row_vectors
        start, end = (vectors * rank // self._ranks for rank in (self.rank, self.rank + 1))
        buffers = self._shared["tokens"].peers, self._shared["sums"].peers
        reduce = self._per_vector("all_reduce", end - start, *buffers, start, end, self._ranks)
        return [*self._barrier("all-reduce"), reduce, *self._barrier("all-reduce")]

    def _barrier(self, phase_name: str) -> list[Step]:
        flags, launcher, fault = self._shared["flags"], self._stream.launcher, self._job.fault
        phase, ranks, timeout_ms = PHASES.index(phase_name), self._ranks, self._job.timeout_s * 1e3
        drops = fault and fault.strikes("dropped-signal", self.rank, phase_name)
        left_out = (self.rank + 1) % ranks if drops else -1
        progress = self._progress
        return [
            launcher("notify", 1, WARP, flags.peers, progress, self.rank, ranks, phase, left_out),
            launcher("wait", 1, WARP, flags.own, progress, ranks, phase, math.ceil(timeout_ms)),
        ]

    def _row_threads(self, vectors_per_thread: int) -> int:
        """Each kernel asks for what was fastest on an H100."""
        return _threads_for(self._row_vectors // vectors_per_thread)

    def _per_vector(self, kernel: str, vectors: int, *args: torch.Tensor | int) -> Step:
        blocks = math.ceil(vectors / VECTOR_THREADS)
        return self._stream.launcher(kernel, blocks, VECTOR_THREADS, *args)


def _threads_for(items: int) -> int:
    return min(MAX_THREADS, WARP * max(1, math.ceil(items / WARP)))
