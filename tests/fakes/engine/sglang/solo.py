"""What the server of memory.py would log and hold as a solo rank, with its filler.

$FAKE_GRAPHS_GIB makes its graphs larger, and it never reports the patch $FAKE_UNUSED_PATCH.
"""

import json
import os

from sglang import memory

SETTINGS = json.loads(os.environ.get("MOE_HARNESS_SOLO", "null"))
PATCHES = (
    "process groups",
    "dummy weights",
    "end of the pools",
    "NCCL",
    "DP controller",
    "card size",
)
BUFFERS_GIB, SERVING_GIB = 1, 2


def usage_at(fraction, free_gib):
    free_gib -= SETTINGS["before_weights_gib"]
    graphs_gib = float(os.environ.get("FAKE_GRAPHS_GIB", 3))
    after_pools_gib = free_gib * (1 - fraction)
    pool_gib = free_gib - memory.WEIGHTS_GIB - after_pools_gib
    ready_gib = after_pools_gib - SETTINGS["after_pools_gib"] - BUFFERS_GIB - graphs_gib
    tokens = int(pool_gib * 2**30 / memory.BYTES_PER_TOKEN)
    used = [patch for patch in PATCHES if patch != os.environ.get("FAKE_UNUSED_PATCH")]
    lines = [
        *(f"[moe-harness] solo patch in use: {patch}" for patch in used),
        f"Load weight end. avail mem={free_gib - memory.WEIGHTS_GIB:.2f} GB, "
        f"mem usage={memory.WEIGHTS_GIB} GB.",
        f"Memory pool end. avail mem={after_pools_gib:.2f} GB",
        f"Capture target decode CUDA graph end. mem usage={graphs_gib:.2f} GB, "
        f"avail mem={ready_gib:.2f} GB.",
        f"max_total_num_tokens={tokens}",
    ]
    return free_gib, memory.Usage(lines, tokens, ready_gib, ready_gib - SERVING_GIB)
