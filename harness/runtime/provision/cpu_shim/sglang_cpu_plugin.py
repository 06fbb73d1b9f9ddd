"""Fill the gaps in SGLang's plain-torch CPU path, through its own plugin entry point."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor


def register() -> None:
    import sglang
    from sglang.srt.layers.attention.base_attn_backend import AttentionBackend

    _hook("layers.moe.fused_moe_native.moe_forward_native", "AROUND", _moe_forward)
    _hook(
        "distributed.parallel_state.GroupCoordinator.reduce_scatterv", "REPLACE", _reduce_scatterv
    )
    # DP attention pads batches with this value, which torch_native does not define.
    AttentionBackend.get_cpu_graph_seq_len_fill_value = lambda self: 1
    AttentionBackend.get_cuda_graph_seq_len_fill_value = lambda self: 1

    if sglang.__version__.startswith("0.5."):
        _free_old_dp_attention_from_cuda()
    else:
        _enable_mla_and_mtp()
        _free_all_to_all_from_cuda()
        if find_spec("nixl"):
            # SGLang declares every KV cache as GPU memory, and NIXL refuses one that is not.
            _hook("disaggregation.nixl.transport._mem_kind", "REPLACE", lambda device: "DRAM")


def _hook(target: str, kind: str, function: Callable[..., Any]) -> None:
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    HookRegistry.register(f"sglang.srt.{target}", function, HookType[kind])


def _free_old_dp_attention_from_cuda() -> None:
    from sglang.srt.distributed.parallel_state import GroupCoordinator

    tensor = torch.tensor
    torch.tensor = lambda *args, pin_memory=False, **options: tensor(*args, **options)
    _hook("layers.dp_attention.memcpy_triton", "REPLACE", _copy_rows)
    GroupCoordinator.all_gather_into_tensor = GroupCoordinator._all_gather_into_tensor
    GroupCoordinator.reduce_scatter_tensor = GroupCoordinator._reduce_scatter_tensor


def _enable_mla_and_mtp() -> None:
    from sglang.srt.layers.attention.attention_registry import ATTENTION_BACKENDS

    # torch_native cannot do either. SGLang's AMX back end can, given sgl_kernel.attention.
    ATTENTION_BACKENDS["torch_native"] = ATTENTION_BACKENDS["intel_amx"]
    # The models' set_embed_and_head calls this whatever the device.
    torch.cuda.synchronize = lambda *args, **options: None


def _free_all_to_all_from_cuda() -> None:
    from sglang.srt.distributed.parallel_state import GroupCoordinator

    # A decode server with DP attention exchanges logits through an operator that is registered
    # for GPUs only. The method behind it works over gloo.
    GroupCoordinator.all_to_all_single = GroupCoordinator._all_to_all_single


def _moe_forward(
    original: Callable[..., Tensor], layer: Any, hidden: Tensor, routing: Any, config: Any
) -> Tensor:
    if len(hidden) == 0:  # an idle DP-attention rank
        return hidden
    weights, expert_ids, _ = routing
    elsewhere = expert_ids < 0  # EP marks another rank's experts with -1
    if not elsewhere.any():
        return original(layer, hidden, routing, config)
    weights, expert_ids = weights.masked_fill(elsewhere, 0), expert_ids.clamp(min=0)
    # One column at a time: the original cannot take the same expert twice for one token.
    columns = (
        routing._replace(topk_weights=weights[:, [k]], topk_ids=expert_ids[:, [k]])
        for k in range(expert_ids.shape[1])
    )
    return sum(original(layer, hidden, column, config) for column in columns)


def _reduce_scatterv(
    group: Any, input_: Tensor, output: Tensor | None = None, sizes: list[int] | None = None
) -> Tensor:
    """DP attention with EP needs this collective, which SGLang has only for NCCL."""
    shares = group.all_reduce(input_.clone()).split(sizes or len(input_) // group.world_size)
    mine = shares[group.rank_in_group]
    if output is None:
        return mine
    return output.copy_(mine)


def _copy_rows(
    dst: Tensor, src: Tensor, dim: int, offset: Tensor, size: Tensor, offset_src: bool
) -> None:
    start, count = int(offset), int(size)
    if offset_src:
        dst[:count] = src[start : start + count]
    else:
        dst[start : start + count] = src[:count]
