"""A model's architecture, cut down until eight ranks of it fit on one GPU."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.architecture import EXPERT_KEYS, Architecture
from harness.core.errors import InputError
from harness.core.progress import ProgressFn
from harness.core.variant import Variant
from harness.runtime.provision import toy_tokenizer
from harness.runtime.provision.cache import Build, build_once, cached_path

LAYERS = 3
HEADS = 32
EXPERTS = 32
LIMITS = {
    "first_k_dense_replace": 1,  # one dense layer, so that both kinds run
    "hidden_size": 2048,
    "intermediate_size": 4096,
    "moe_intermediate_size": 512,
    "vocab_size": 32000,
    "max_position_embeddings": 32768,
}


@dataclass(frozen=True)
class CutModel:
    config: dict[str, Any]
    substitutions: list[str]

    @property
    def has_sparse_attention(self) -> bool:
        return self.config.get("index_topk") is not None

    def write(self, name: str, say: ProgressFn) -> Path:
        text = json.dumps(self.config, indent=1)

        def fill(build: Build) -> None:
            (build.folder / "config.json").write_text(text)
            toy_tokenizer.write_toy_tokenizer(build.folder, self.config["vocab_size"])

        recipe = (text, Path(toy_tokenizer.__file__).read_text())
        return build_once(cached_path(f"rehearsal-{name}", *recipe), fill, say)


def cut_model(
    model: Architecture, variants: Sequence[Variant], keep_sparse_attention: bool
) -> CutModel:
    """It suits all the `variants`, since the roles of one launch must serve the same model."""
    config = {key: value for key, value in model.config.items() if not key.startswith("_")}
    needed = ("num_hidden_layers", "num_attention_heads", "hidden_size", "vocab_size")
    if missing := [key for key in needed if not config.get(key)]:
        raise InputError(f"cannot cut {model.source} for a rehearsal: it has no {missing[0]}")

    sizes = _cut_sizes(model, variants)
    layers = sizes["num_hidden_layers"]
    changes = [f"{key} {config[key]} -> {n}" for key, n in sizes.items() if n != config[key]]
    substitutions = []
    if changes:
        substitutions.append(f"model: {', '.join(changes)}")
    for key, value in config.items():
        if isinstance(value, list) and len(value) == config["num_hidden_layers"] > layers:
            config[key] = value[:layers]  # one entry a layer
    config |= sizes

    if quantization := config.pop("quantization_config", None):
        substitutions.append(f"model: bfloat16 in place of {quantization.get('quant_method')}")
    if config.pop("auto_map", None):
        substitutions.append("model: transformers' classes in place of the repository's code")
    if config.get("index_topk") and not keep_sparse_attention:
        # Without its indexer a DSA model is a DeepSeek-V3, and its own class insists on one.
        del config["index_topk"]
        config |= {"architectures": ["DeepseekV3ForCausalLM"], "model_type": "deepseek_v3"}
        substitutions.append(
            "model: DeepSeek-V3's dense attention, since DSA needs FlashMLA kernels"
        )
    config.pop("torch_dtype", None)
    config |= {"dtype": "bfloat16"}
    config |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), toy_tokenizer.END_ID)
    return CutModel(config, [*substitutions, "model: dummy weights and a toy tokenizer"])


def _cut_sizes(model: Architecture, variants: Sequence[Variant]) -> dict[str, int]:
    layers = max(LAYERS, *(variant.pp for variant in variants))
    # Experts must still divide among EP ranks, and into routing groups of at least two.
    step = math.lcm(*(variant.ep for variant in variants), 2 * (model.size("n_group") or 1))
    experts = math.ceil(max(EXPERTS, 2 * (model.size("num_experts_per_tok") or 1)) / step) * step
    limits = LIMITS | {"num_hidden_layers": layers} | dict.fromkeys(EXPERT_KEYS, experts)
    sizes = {key: min(n, limit) for key, limit in limits.items() if (n := model.size(key))}

    heads = model.size("num_attention_heads") or 1
    kv_heads = model.size("num_key_value_heads") or heads
    if not (model.size("head_dim") or model.size("kv_lora_rank")):
        del sizes["hidden_size"]  # the head size follows from these two
        return sizes
    divisor = math.lcm(*(variant.tp for variant in variants))
    if kv_heads != heads:
        divisor = math.lcm(divisor, kv_heads)
    while heads > HEADS and heads % (2 * divisor) == 0:
        heads //= 2
    sizes["num_attention_heads"] = heads
    if model.size("num_key_value_heads"):
        sizes["num_key_value_heads"] = min(kv_heads, heads)
    return sizes
