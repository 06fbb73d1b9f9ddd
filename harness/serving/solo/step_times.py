"""Time one decode step and one prefill step, as a client sees them."""

import random
import time
from collections.abc import Sequence
from statistics import median

from harness.core.errors import ServerError
from harness.engines.server_info import layout_of, servers_in
from harness.serving.live_server import LiveServer
from harness.serving.load import longest_prompt, random_prompt

REPEATS = 3
DECODE_TOKENS = 96
DECODE_PROMPT_TOKENS = 64
PREFILL_TOKENS = 8192  # on all DP ranks together


def step_times_ms(
    server: LiveServer, seed: int, decode_tokens: int = DECODE_TOKENS
) -> dict[str, float]:
    """A new `seed` misses the prefix cache. A role by itself has only its own kind of step."""
    info = server.info()
    randomness, longest = random.Random(f"step times {seed}"), longest_prompt(info)
    times_ms = {}
    if server.role != "decode":
        tokens = min(PREFILL_TOKENS // layout_of(servers_in(info)[0]).dp, longest)
        # The fastest, since noise only adds time. One more, since the first may compile kernels.
        prefill_s = min(
            _prefill_s(server, random_prompt(randomness, tokens)) for _ in range(1 + REPEATS)
        )
        times_ms["prefill_step_ms"] = round(1000 * prefill_s, 3)
    if server.role != "prefill":
        half = max(longest // 2, 2)  # of a context that is too short for both
        prompt = random_prompt(randomness, min(DECODE_PROMPT_TOKENS, half))
        decode_s = _decode_step_s(server, _request(prompt, min(decode_tokens, half)))
        times_ms["decode_step_ms"] = round(1000 * decode_s, 4)
    return times_ms


def seconds_per_token(arrivals: Sequence[tuple[float, int]]) -> float:
    """`arrivals` has the time of each part of a streamed reply, and the reply's length by then.

    The first parts are left out. A short prompt's prefill waits for the CPU and not the GPU, so it
    varies by more than all the decode steps after it do.
    """
    (began, tokens_then), (ended, tokens) = arrivals[len(arrivals) // 8], arrivals[-1]
    if tokens == tokens_then:
        raise ServerError(f"all {tokens} tokens of a streamed reply came at once")
    return (ended - began) / (tokens - tokens_then)


def _prefill_s(server: LiveServer, prompt: list[int]) -> float:
    began = time.perf_counter()
    server.request("/generate", _request(prompt, 1))
    return time.perf_counter() - began


def _decode_step_s(server: LiveServer, request: dict[str, object]) -> float:
    tokens_per_step = 1.0
    meta = server.request("/generate", request)["meta_info"]  # which also warms it up
    if steps := meta.get("spec_verify_ct"):  # with drafts, a step may give several tokens
        tokens_per_step = (meta["completion_tokens"] - 1) / steps
    times = []
    for _ in range(REPEATS):
        arrivals = [(time.perf_counter(), length) for _, length in server.stream(request)]
        times.append(seconds_per_token(arrivals))
    return median(times) * tokens_per_step


def _request(prompt: list[int], new_tokens: int) -> dict[str, object]:
    sampling = {"temperature": 0, "max_new_tokens": new_tokens, "ignore_eos": True}
    return {"input_ids": prompt, "sampling_params": sampling | {"stream_interval": 1}}
