"""Time one decode step and one prefill step, as a client sees them."""

import random
import time
from typing import Any

from harness.serving.live_server import LiveServer
from harness.serving.load import longest_prompt, random_prompt

REPEATS = 5
DECODE_TOKENS = 96
DECODE_PROMPT_TOKENS = 64
PREFILL_TOKENS = 8192  # on all DP ranks together


def step_times_ms(server: LiveServer, seed: int) -> dict[str, float]:
    """The fastest of each, since noise only adds time. A new `seed` misses the prefix cache."""
    randomness, longest = random.Random(f"step times {seed}"), longest_prompt(server.info())

    def fastest(prompt_tokens: int, new_tokens: int) -> tuple[float, Any]:
        prompts = (random_prompt(randomness, prompt_tokens) for _ in range(REPEATS))
        timings = [_time_request(server, prompt, new_tokens) for prompt in prompts]
        return min(timings, key=lambda timing: timing[0])

    prefill_s, _ = fastest(min(PREFILL_TOKENS // server.variant.dp, longest), 1)
    half = max(longest // 2, 1)  # of a context that is too short for both
    prompt_tokens, new_tokens = min(DECODE_PROMPT_TOKENS, half), min(DECODE_TOKENS, half)
    first_token_s, _ = fastest(prompt_tokens, 1)
    whole_s, meta = fastest(prompt_tokens, 1 + new_tokens)
    steps = meta.get("spec_verify_ct") or new_tokens  # with MTP a step may give several tokens
    return {
        "decode_step_ms": max(round(1000 * (whole_s - first_token_s) / steps, 3), 0.001),
        "prefill_step_ms": round(1000 * prefill_s, 3),
    }


def _time_request(server: LiveServer, prompt: list[int], new_tokens: int) -> tuple[float, Any]:
    sampling = {"temperature": 0, "max_new_tokens": new_tokens, "ignore_eos": True}
    began = time.perf_counter()
    reply = server.request("/generate", {"input_ids": prompt, "sampling_params": sampling})
    return time.perf_counter() - began, reply["meta_info"]
