"""Time one batch, with the formulas of SGLang's nightly benchmark."""

import random
import time
from dataclasses import dataclass
from typing import Self

import pytest

from harness.core.architecture import Architecture
from harness.core.errors import InputError
from harness.serving.live_server import LiveServer

# Any vocabulary has these, and the low ids that are often special are left out.
_FIRST_ID, _SMALLEST_VOCABULARY = 10, 256
_FRESH_IDS = 8


@dataclass(frozen=True)
class BatchShape:
    batch_size: int
    input_len: int
    output_len: int

    @property
    def label(self) -> str:
        return f"bs{self.batch_size}.in{self.input_len}.out{self.output_len}"


@dataclass(frozen=True)
class Speed:
    ttft_ms: float  # until every request has its first token
    itl_ms: float
    input_tps: float
    output_tps: float

    @classmethod
    def of(cls, shape: BatchShape, prefill_s: float, decode_s: float) -> Self:
        output_tps = shape.batch_size * shape.output_len / decode_s
        input_tps = shape.batch_size * shape.input_len / prefill_s
        return cls(1000 * prefill_s, 1000 * shape.batch_size / output_tps, input_tps, output_tps)


def time_batch(server: LiveServer, shape: BatchShape) -> tuple[float, float]:
    """Seconds until the last first token, and from then to the end."""
    prefill_s, decode_s = send_batch(server, shape)
    if not decode_s:
        raise InputError(f"all {shape.output_len} tokens came at once; raise output_len")
    return prefill_s, decode_s


def send_batch(server: LiveServer, shape: BatchShape) -> tuple[float, float]:
    parameters = {"temperature": 0, "max_new_tokens": shape.output_len, "ignore_eos": True}
    body = {"input_ids": _prompts(server, shape), "sampling_params": parameters}
    lengths: dict[int, int] = {}
    start = prefilled = end = time.perf_counter()
    for index, length in server.stream(body):
        end = time.perf_counter()
        if index not in lengths:
            prefilled = end
        lengths[index] = length
    if list(lengths.values()) != [shape.output_len] * shape.batch_size:
        wanted = f"{shape.batch_size} replies of {shape.output_len} tokens"
        pytest.fail(f"wrong output: asked for {wanted}, and got lengths {list(lengths.values())}")
    return prefilled - start, end - prefilled


def _prompts(server: LiveServer, shape: BatchShape) -> list[list[int]]:
    """A few random ids to miss the prefix cache, then fixed ones so that routing repeats."""
    try:
        vocabulary = Architecture.read(server.model_path / "config.json").size("vocab_size")
    except InputError:  # an external server's files may be elsewhere
        vocabulary = None
    ids = range(_FIRST_ID, vocabulary or _SMALLEST_VOCABULARY)
    fixed, fresh, head = random.Random(0), random.Random(), min(_FRESH_IDS, shape.input_len)
    return [
        fresh.choices(ids, k=head) + fixed.choices(ids, k=shape.input_len - head)
        for _ in range(shape.batch_size)
    ]
