"""Plain-torch versions of the two kernels behind SGLang 1.0.1's AMX attention back end."""

import torch
from torch import Tensor


def extend_attention_cpu(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    _key_scale: object,
    _value_scale: object,
    req_to_token: Tensor,
    requests: Tensor,
    seq_lens: Tensor,
    extend_lens: Tensor,
    _extend_starts: Tensor,
    _max_extend_len: int,
    scale: float,
    *options: object,
) -> None:
    if options[-2] is not None:
        raise NotImplementedError("tree masks have no CPU version in moe-harness")
    # An MLA model's first prefill uses plain heads, which the latent cache does not hold.
    bypasses_cache = query.shape[-1] != key_cache.shape[-1]
    out.zero_()
    start = 0
    for request, total, count in zip(
        requests.tolist(), seq_lens.tolist(), extend_lens.tolist(), strict=False
    ):
        new = slice(start, start + count)
        if count and bypasses_cache:
            assert count == total
            out[new] = _attend(query[new], key[new], value[new], scale)
        elif count:
            rows = req_to_token[request, :total]
            out[new] = _attend(query[new], key_cache[rows], value_cache[rows], scale)
        start += count


def decode_attention_cpu(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    _key_scale: object,
    _value_scale: object,
    out: Tensor,
    key: Tensor | None,
    value: Tensor,
    slots: Tensor,
    _logits: Tensor,
    req_to_token: Tensor,
    requests: Tensor,
    seq_lens: Tensor,
    scale: float,
    *_options: object,
) -> None:
    if key is not None:
        key_cache[slots] = key.reshape(-1, *key_cache.shape[1:])
        value_cache[slots] = value.reshape(-1, *value_cache.shape[1:])
    for i, (request, total) in enumerate(zip(requests.tolist(), seq_lens.tolist(), strict=False)):
        rows = req_to_token[request, :total]
        out[i : i + 1] = _attend(query[i : i + 1], key_cache[rows], value_cache[rows], scale)


def _attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Causal attention, where the queries are the last positions of the keys."""
    causal = torch.ones(len(query), len(key), dtype=torch.bool).tril(len(key) - len(query))
    heads_first = (tensor.transpose(0, 1) for tensor in (query, key, value))
    return torch.nn.functional.scaled_dot_product_attention(
        *heads_first, causal, scale=scale, enable_gqa=True
    ).transpose(0, 1)
