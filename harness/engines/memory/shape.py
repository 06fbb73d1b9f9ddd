"""The sizes in a model's config that decide its memory."""

from dataclasses import dataclass
from typing import Any

from harness.core.architecture import EXPERT_KEYS, SIZE_KEYS, Architecture
from harness.core.errors import InputError
from harness.core.typos import check_spelling
from harness.engines.memory.knowledge import Family, family_named

_MOST_LAYERS = 4096
# Checked for typos: the planner would take a misspelt key as absent, and give a wrong plan.
_KEYS = (
    *SIZE_KEYS,
    *("architectures", "quantization_config", "tie_word_embeddings", "text_config", "layer_types"),
    *("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim", "index_topk", "index_n_heads"),
    *("moe_layer_freq", "mlp_only_layers"),
)


@dataclass(frozen=True)
class Latent:
    """Multi-head latent attention (MLA)."""

    q_rank: int  # 0: queries are not compressed
    kv_rank: int
    nope_dim: int
    rope_dim: int


@dataclass(frozen=True)
class Indexer:
    """What DeepSeek sparse attention (DSA) adds to MLA."""

    heads: int
    head_dim: int


@dataclass(frozen=True, kw_only=True)
class ModelShape:
    family: Family
    layers: int
    dense_layers: frozenset[int]
    window_layers: int
    hidden: int
    vocab: int
    ties_embeddings: bool
    context: int
    heads: int
    kv_heads: int
    head_dim: int
    v_head_dim: int
    latent: Latent | None
    indexer: Indexer | None
    experts: int
    experts_per_token: int
    shared_experts: int
    expert_width: int
    dense_width: int


def shape_of(model: Architecture) -> ModelShape:
    def need(*keys: str) -> int:
        if not (size := model.size(*keys)):
            raise InputError(f"{model.source}: {keys[0]} is missing or zero")
        return size

    check_spelling(model.text_config, _KEYS, model.source)
    if not (classes := _list_in(model, "architectures")):
        raise InputError(f"{model.source}: it names no `architectures`")
    family = family_named(str(classes[0]))
    layers, heads = need("num_hidden_layers"), need("num_attention_heads")
    if layers > _MOST_LAYERS:
        raise InputError(f"{model.source}: {layers} layers are over the limit of {_MOST_LAYERS}")
    head_dim = model.size("head_dim") or need("hidden_size") // heads
    latent = indexer = None
    if kv_rank := model.size("kv_lora_rank"):
        q_rank = model.size("q_lora_rank") or 0
        latent = Latent(q_rank, kv_rank, need("qk_nope_head_dim"), need("qk_rope_head_dim"))
    if latent and model.size("index_topk"):
        indexer = Indexer(need("index_n_heads"), need("index_head_dim"))
    return ModelShape(
        family=family,
        layers=layers,
        dense_layers=_dense_layers(model, layers),
        window_layers=_list_in(model, "layer_types")[:layers].count("sliding_attention"),
        hidden=need("hidden_size"),
        vocab=need("vocab_size"),
        ties_embeddings=model.config.get("tie_word_embeddings") is True,
        context=need("max_position_embeddings"),
        heads=heads,
        kv_heads=model.size("num_key_value_heads") or heads,
        head_dim=head_dim,
        v_head_dim=model.size("v_head_dim") or head_dim,
        latent=latent,
        indexer=indexer,
        experts=need(*EXPERT_KEYS),
        experts_per_token=need("num_experts_per_tok"),
        shared_experts=model.size("n_shared_experts") or 0,
        expert_width=need("moe_intermediate_size", "intermediate_size"),
        dense_width=need("intermediate_size"),
    )


def _dense_layers(model: Architecture, layers: int) -> frozenset[int]:
    first_sparse = model.size("first_k_dense_replace") or 0
    step, listed = model.size("moe_layer_freq") or 1, _list_in(model, "mlp_only_layers")
    return frozenset(n for n in range(layers) if n < first_sparse or n % step or n in listed)


def _list_in(model: Architecture, key: str) -> list[Any]:
    if not isinstance(values := model.config.get(key) or [], list):
        raise InputError(f"{model.source}: {key} must be a list, not {values!r}")
    return values
