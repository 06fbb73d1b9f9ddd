"""Dispatch and combine in plain PyTorch, with every rank in one tensor. Prints JSON, in seconds.

It gets its indices for nothing and waits for no peer, so it has less to do than the kernels.
"""

import json

import torch
from torch.nn.functional import embedding_bag

from harness.ep.job import EpShape
from harness.ep.ranks.stopwatch import median_s

RANKS, SHAPE = 8, EpShape()

torch.set_default_device("cuda")
tokens = torch.randn(RANKS * SHAPE.tokens, SHAPE.hidden, dtype=torch.bfloat16)
owners = torch.rand(len(tokens), SHAPE.experts).topk(SHAPE.topk).indices * RANKS // SHAPE.experts
goes_to = (owners == torch.arange(RANKS)[:, None, None]).any(2)
token_of_row = goes_to.nonzero()[:, 1]
rows_by_token = token_of_row.argsort(stable=True)
offsets = goes_to.sum(0).cumsum(0) - goes_to.sum(0)
rows, weights = tokens[token_of_row], torch.rand(len(token_of_row), dtype=torch.bfloat16)
wide_tokens = tokens.view(torch.complex128)
summing = torch.sparse_csr_tensor(
    torch.cat([offsets, torch.tensor([len(rows)])]), rows_by_token, weights
)

WAYS = {
    "dispatch": {
        "index_select": lambda: torch.index_select(tokens, 0, token_of_row, out=rows),
        "indexing": lambda: tokens[token_of_row],
        "indexing 16-byte elements": lambda: wide_tokens[token_of_row],
    },
    "combine": {
        "embedding_bag": lambda: embedding_bag(
            rows_by_token, rows, offsets, mode="sum", per_sample_weights=weights
        ),
        "sparse matmul": lambda: summing @ rows,
        "index_add_": lambda: torch.zeros(tokens.shape).index_add_(
            0, token_of_row, rows * weights[:, None].float()
        ),
    },
}

print(
    json.dumps(
        {
            operation: {
                name: median_s([way], torch.cuda.synchronize, 5) for name, way in ways.items()
            }
            for operation, ways in WAYS.items()
        }
    )
)
