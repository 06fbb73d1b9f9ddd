"""Requests that need no true weights: a batch that must come back whole, and the peak load."""

import math
import random
import sys
from collections.abc import Mapping
from typing import Any

from harness.core.disaggregated import count_dp_ranks
from harness.engines.server_info import is_router, layout_of, mode_of, servers_in
from harness.serving.live_server import LiveServer

LONG_PROMPT_TOKENS = 16000
NEW_TOKENS = 16
# Each is a number of requests and the tokens in each prompt. The second batch is too wide for
# the decode graphs, as a GSM8K run is.
BATCHES = ((256, 512), (2048, 32))
PROMPTS = ("The capital of France is", "1 2 3 4 1 2 3 4 1 2", "def add(a, b):", "Once upon a time")


def fault_in_a_batch(server: LiveServer, tokens: int = NEW_TOKENS) -> str | None:
    """Sends two requests for each DP rank or replica."""
    count = 2 * count_dp_ranks(server.variant)
    if server.role == "prefill":  # by itself it gives only the first token
        tokens = 1
    prompts = [f"{n}. {PROMPTS[n % len(PROMPTS)]}" for n in range(count)]
    lengths = [len(g.token_ids) for g in server.generate_batch(prompts, tokens, ignore_eos=True)]
    if lengths == [tokens] * count:
        return None
    return f"wrong output: asked for {count} replies of {tokens} tokens, and got lengths {lengths}"


def apply_load(server: LiveServer) -> None:
    randomness = random.Random(0)
    sampling = {"temperature": 0, "max_new_tokens": NEW_TOKENS, "ignore_eos": True}
    for requests, tokens in _batches_for(server.info()):
        prompts = [random_prompt(randomness, tokens) for _ in range(requests)]
        server.request("/generate", {"input_ids": prompts, "sampling_params": sampling})
    server.check_alive(0.5)


def _batches_for(info: Mapping[str, Any]) -> list[tuple[int, int]]:
    """Behind a router: each role's worst case, with prompts that all the servers take."""
    if not is_router(info):
        return worst_case(info)
    longest = longest_prompt(info)
    batches = (batch for server in servers_in(info) for batch in worst_case(server))
    return list(dict.fromkeys((requests, min(tokens, longest)) for requests, tokens in batches))


def random_prompt(randomness: random.Random, tokens: int) -> list[int]:
    """Ids that any vocabulary has and the prefix cache has not."""
    return randomness.choices(range(10, 250), k=tokens)


def longest_prompt(info: Mapping[str, Any]) -> int:
    """Behind a router, the longest that every server takes."""
    limit = min(server.get("max_req_input_len") or sys.maxsize for server in servers_in(info))
    return max(limit - 2 * NEW_TOKENS, 1)


def worst_case(info: Mapping[str, Any]) -> list[tuple[int, int]]:
    """A full prefill chunk on every DP rank at once, then the widest batches that it takes."""
    ranks = count_dp_ranks(layout_of(info))
    long_tokens = max(LONG_PROMPT_TOKENS, info.get("chunked_prefill_size") or 0)
    longest = longest_prompt(info)
    batches = [(ranks, min(long_tokens, longest))]
    for requests, wanted_tokens in BATCHES:
        tokens = min(wanted_tokens, longest)
        fitting = ranks * (info.get("max_total_num_tokens") or 0) // (tokens + NEW_TOKENS)
        limits = (requests, fitting, info.get("max_running_requests"))
        batches.append((min(filter(None, limits)), tokens))
    if mode_of(info) == "solo":  # each request also stands for one on every other DP rank
        return [(math.ceil(requests / ranks), tokens) for requests, tokens in batches]
    return batches
