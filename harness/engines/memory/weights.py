"""The tensors that one GPU holds."""

import math
from dataclasses import dataclass, replace

from harness.engines.memory.deployment import Deployment
from harness.engines.memory.knowledge import GIB, MIB, fitted
from harness.engines.memory.precision import UNQUANTIZED

# Weights on one GPU, by the module's name in a checkpoint.
Counts = dict[str, float]


@dataclass(frozen=True)
class WeightSizes:
    tensors_gib: float
    overhead_gib: float
    draft_gib: float
    draft_copies_gib: float  # an embedding and an LM head, until the draft gets the target's
    layer_experts_gib: float  # the routed experts of one layer

    @property
    def gib(self) -> float:
        """What SGLang logs as the target's `mem usage`."""
        return self.tensors_gib + self.overhead_gib


def weigh(deployment: Deployment) -> WeightSizes:
    shape, layout, precision = deployment.shape, deployment.layout, deployment.precision
    vocabulary_bytes = shape.vocab * shape.hidden * precision.plain_bytes
    ends_bytes = vocabulary_bytes / layout.attention_tp
    if not shape.ties_embeddings:
        ends_bytes += vocabulary_bytes / layout.lm_head_tp
    rotary_dim = shape.latent.rope_dim if shape.latent else shape.head_dim
    rotary_bytes = 4 * shape.context * rotary_dim
    layers_bytes = sum(_layer_bytes(deployment, layer) for layer in range(shape.layers))
    overhead_gib: float = 0
    if precision.format != UNQUANTIZED:
        overhead_gib = shape.layers * fitted("quantized_loading_mib_per_layer").value * MIB / GIB
    draft_gib: float = 0
    draft_copies_gib: float = 0
    if deployment.has_mtp_layer:
        draft_gib, draft_copies_gib = _draft_bytes(deployment) / GIB, ends_bytes / GIB
    last_experts = f"model.layers.{shape.layers - 1}.mlp.experts"
    experts_bytes = _experts(deployment)["mlp.experts"] * precision.bytes_per_weight(last_experts)
    return WeightSizes(
        tensors_gib=(ends_bytes + rotary_bytes + layers_bytes) / GIB,
        overhead_gib=overhead_gib,
        draft_gib=draft_gib,
        draft_copies_gib=draft_copies_gib,
        layer_experts_gib=experts_bytes / GIB,
    )


def _draft_bytes(deployment: Deployment) -> float:
    shape, precision = deployment.shape, deployment.precision
    if precision.format == "nvfp4":  # SGLang loads such a checkpoint's MTP layer as it stands
        deployment = replace(deployment, precision=replace(precision, format=UNQUANTIZED))
    return _layer_bytes(deployment, shape.layers) + 2 * shape.hidden**2 * precision.plain_bytes


def _layer_bytes(deployment: Deployment, layer: int) -> float:
    shape, precision = deployment.shape, deployment.precision
    plain = 2.0 * shape.hidden  # the norms
    if shape.latent:
        counts = _latent_attention(deployment)
        plain += counts["self_attn.kv_b_proj"]  # again, as the two halves that decoding absorbs
    else:
        counts = _grouped_attention(deployment)
    if shape.indexer:
        plain += shape.hidden * shape.indexer.heads
    if layer in shape.dense_layers:
        counts["mlp.up_proj"] = 3 * shape.hidden * shape.dense_width / deployment.layout.dense_tp
    else:
        counts |= _experts(deployment)
        plain += shape.hidden * shape.experts  # the router
    return plain * precision.plain_bytes + sum(
        count * precision.bytes_per_weight(f"model.layers.{layer}.{module}")
        for module, count in counts.items()
    )


def _grouped_attention(deployment: Deployment) -> Counts:
    shape = deployment.shape
    heads = shape.heads / deployment.layout.attention_tp
    return {
        "self_attn.q_proj": shape.hidden * heads * shape.head_dim,
        "self_attn.k_proj": shape.hidden * deployment.kv_heads * shape.head_dim,
        "self_attn.v_proj": shape.hidden * deployment.kv_heads * shape.v_head_dim,
        "self_attn.o_proj": shape.hidden * heads * shape.v_head_dim,
    }


def _latent_attention(deployment: Deployment) -> Counts:
    shape, latent = deployment.shape, deployment.shape.latent
    assert latent
    heads, query_input = shape.heads / deployment.layout.attention_tp, latent.q_rank or shape.hidden
    counts = {
        "self_attn.q_a_proj": shape.hidden * latent.q_rank,
        "self_attn.kv_a_proj_with_mqa": shape.hidden * (latent.kv_rank + latent.rope_dim),
        "self_attn.q_b_proj": query_input * heads * (latent.nope_dim + latent.rope_dim),
        "self_attn.kv_b_proj": latent.kv_rank * heads * (latent.nope_dim + shape.v_head_dim),
        "self_attn.o_proj": shape.hidden * heads * shape.v_head_dim,
    }
    if indexer := shape.indexer:
        counts["self_attn.indexer.wq_b"] = query_input * indexer.heads * indexer.head_dim
        counts["self_attn.indexer.wk"] = shape.hidden * indexer.head_dim
    return counts


def _experts(deployment: Deployment) -> Counts:
    shape, layout = deployment.shape, deployment.layout
    hidden_tile, width_tile = _expert_tiles(deployment)
    hidden = _round_up(shape.hidden, hidden_tile)
    width = _round_up(shape.expert_width / layout.expert_tp, width_tile)
    routed = (shape.experts + layout.redundant_experts) / layout.variant.ep
    shared_width = shape.shared_experts * shape.expert_width / layout.shared_expert_tp
    return {
        "mlp.experts": 3 * routed * hidden * width,
        "mlp.shared_experts.up_proj": 3 * shape.hidden * shared_width,
    }


def _expert_tiles(deployment: Deployment) -> tuple[int, int]:
    """SGLang pads an expert's hidden size and width to multiples of these, for its kernels."""
    runner = deployment.kernels.moe_runner
    if deployment.precision.format == "mxfp4":
        if runner == "flashinfer_mxfp4" and deployment.card.is_blackwell:
            return 256, 256
        return 1, 64
    if runner == "flashinfer_trtllm":
        return 1, 128
    return 1, 1


def _round_up(size: float, tile: int) -> int:
    return math.ceil(size / tile) * tile
