"""Plain-torch versions of SGLang 1.0.1's CPU kernels for MTP: greedy chains (top-k 1) only.

Names and argument order are those of SGLang's call sites.
"""

import ctypes
from collections.abc import Iterator

import torch
from torch import Tensor


def assign_req_to_token_pool_cpu(
    requests: Tensor, req_to_token: Tensor, starts: Tensor, ends: Tensor, slots: Tensor, _width: int
) -> None:
    for request, positions, packed in _spans(requests, starts, ends):
        req_to_token[request, positions] = slots[packed]


def assign_extend_cache_locs_cpu(
    requests: Tensor, req_to_token: Tensor, starts: Tensor, ends: Tensor, out: Tensor, _width: int
) -> None:
    for request, positions, packed in _spans(requests, starts, ends):
        out[packed] = req_to_token[request, positions]


def assign_draft_cache_locs_contiguous_cpu(
    requests: Tensor,
    req_to_token: Tensor,
    seq_lens: Tensor,
    out: Tensor,
    width: int,
    topk: int,
    steps: int,
) -> None:
    ends = seq_lens + topk * steps
    assign_extend_cache_locs_cpu(requests, req_to_token, seq_lens, ends, out.view(-1), width)


def build_draft_decode_metadata_cpu(
    req_to_token: Tensor, requests: Tensor, _seq_lens: Tensor, topk: int, _steps: int, _width: int
) -> Tensor:
    _require_chain(topk)
    return req_to_token[requests]


def copy_all_layer_kv_cache_cpu(
    pointers: Tensor, strides: Tensor, targets: Tensor, sources: Tensor
) -> None:
    for base, size in zip(pointers.tolist(), strides.tolist(), strict=True):
        # Read every row before writing any: sources and targets may overlap.
        rows = [ctypes.string_at(base + source * size, size) for source in sources.tolist()]
        for target, row in zip(targets.tolist(), rows, strict=True):
            ctypes.memmove(base + target * size, row, size)


def fill_bonus_tokens_cpu(tokens: Tensor, accept_lens: Tensor, out: Tensor, stride: int) -> None:
    out.copy_(tokens.reshape(-1)[torch.arange(len(accept_lens)) * stride + accept_lens - 1])


def build_tree_kernel_efficient_cpu(
    _parents: Tensor,
    _selected: Tensor,
    seq_lens: Tensor,
    mask: Tensor,
    positions: Tensor,
    index: Tensor,
    next_token: Tensor,
    next_sibling: Tensor,
    topk: int,
    _steps: int,
    drafts: int,
    _mask_mode: int,
) -> None:
    _require_chain(topk)
    batch, depth = len(seq_lens), torch.arange(drafts)
    causal = torch.ones(drafts, drafts).tril().repeat(batch, 1).view(-1)
    mask.view(-1)[: len(causal)] = causal
    positions.view(batch, drafts).copy_(seq_lens[:, None] + depth)
    index.copy_(torch.arange(batch * drafts).view(batch, drafts))
    next_token.copy_(torch.where(depth + 1 < drafts, depth + 1, -1).expand(batch, drafts))
    next_sibling.fill_(-1)


def verify_tree_greedy_cpu(
    predicts: Tensor,
    accept_index: Tensor,
    accept_token_num: Tensor,
    candidates: Tensor,
    retrive_index: Tensor,
    retrive_next_token: Tensor,
    retrive_next_sibling: Tensor,
    target_predict: Tensor,
) -> None:
    wanted = target_predict.reshape(-1)
    for row in range(len(candidates)):
        node, accepted = 0, 0
        while True:
            last = int(retrive_index[row, node])
            accept_index[row, accepted], predicts[last] = last, wanted[last]
            node = int(retrive_next_token[row, node])
            while node != -1 and candidates[row, node] != wanted[last]:
                node = int(retrive_next_sibling[row, node])
            if node == -1 or accepted + 1 == accept_index.shape[1]:
                break
            accepted += 1
        accept_token_num[row] = accepted


def _spans(requests: Tensor, starts: Tensor, ends: Tensor) -> Iterator[tuple[int, slice, slice]]:
    """Each request, its token positions, and where they lie when packed end to end."""
    offset = 0
    for request, start, end in zip(requests.tolist(), starts.tolist(), ends.tolist(), strict=False):
        yield request, slice(start, end), slice(offset, offset + end - start)
        offset += end - start


def _require_chain(topk: int) -> None:
    if topk != 1:
        raise NotImplementedError("on the CPU, moe-harness runs MTP with topk=1 only")
