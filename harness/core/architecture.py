"""A model's config.json, and the variants that it rules out."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.errors import InputError
from harness.core.files import read_json
from harness.core.variant import Variant

MAX_CONFIG_MIB = 8
# NVIDIA's checkpoints describe their quantization here, and not always in config.json.
MODELOPT_FILE = "hf_quant_config.json"
INFERRED_KEY = "_inferred"

_LARGEST_SIZE = 1 << 40

EXPERT_KEYS = ("n_routed_experts", "num_local_experts", "num_experts")
_MTP_KEYS = ("num_nextn_predict_layers", "num_mtp_modules", "mtp_num_hidden_layers")
# Their checkpoints have an MTP layer, although their configs do not say so.
_CLASSES_WITH_MTP = ("Qwen3NextForCausalLM", "MiMoV2FlashForCausalLM", "MiMoV2ForCausalLM")
SIZE_KEYS = (
    *("num_hidden_layers", "first_k_dense_replace", "hidden_size", "vocab_size"),
    *("intermediate_size", "moe_intermediate_size", "n_shared_experts", "num_experts_per_tok"),
    *("num_attention_heads", "num_key_value_heads", "head_dim", "q_lora_rank", "kv_lora_rank"),
    *("index_head_dim", "sliding_window", "max_position_embeddings", *EXPERT_KEYS),
)


def shipped_config_file(model_id: str) -> Path | None:
    path = Path(__file__).parent / "configs" / f"{model_id.replace('/', '--')}.json"
    return path if path.is_file() else None


@dataclass(frozen=True)
class Architecture:
    config: dict[str, Any]
    source: Path

    @classmethod
    def read(cls, path: Path) -> "Architecture":
        config = read_json(path, MAX_CONFIG_MIB)
        if not config.get("quantization_config") and path.with_name(MODELOPT_FILE).is_file():
            own = read_json(path.with_name(MODELOPT_FILE), MAX_CONFIG_MIB).get("quantization")
            if isinstance(own, dict):
                config["quantization_config"] = {"quant_method": "modelopt", **own}
        return cls(config, path)

    @property
    def inferred(self) -> str:
        """What no source confirms of a shipped config."""
        return str(self.config.get(INFERRED_KEY) or "")

    @property
    def quantization(self) -> dict[str, Any]:
        if not isinstance(settings := self.config.get("quantization_config") or {}, dict):
            raise InputError(f"{self.source}: quantization_config must be an object")
        return settings

    @property
    def quantization_method(self) -> str | None:
        method = self.quantization.get("quant_algo") or self.quantization.get("quant_method")
        if not method:
            return None
        return str(method).lower()

    @property
    def text_config(self) -> dict[str, Any]:
        """Multimodal models nest their sizes."""
        nested = self.config.get("text_config")
        if isinstance(nested, dict):
            return self.config | nested
        return self.config

    def digest(self) -> str:
        """A hash of the model's sizes. It is the same for a shipped config and its original."""
        sizes = {key: self.size(key) for key in SIZE_KEYS}
        identity = [self.config.get("architectures"), self.quantization_method, sizes]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]

    def size(self, *keys: str) -> int | None:
        """The first of `keys` that the config has."""
        config = self.text_config
        for key in keys:
            if (value := config.get(key)) is not None:
                if type(value) is not int or not 0 <= value < _LARGEST_SIZE:
                    raise InputError(f"{self.source}: {key} must be a whole number, not {value!r}")
                return value
        return None

    def objection_to(self, variant: Variant, has_draft_model: bool = False) -> str | None:
        """Why SGLang could not serve this model as `variant`, if the config shows a reason."""
        attention_tp = variant.tp // variant.dp
        split = f"tp/dp={attention_tp}"
        if variant.dp == 1:
            split = f"tp={variant.tp}"
        heads, kv_heads = self.size("num_attention_heads"), self.size("num_key_value_heads")
        if heads and heads % attention_tp:
            return f"{heads} attention heads are not divisible by {split}"
        if kv_heads and kv_heads % attention_tp and attention_tp % kv_heads:
            return f"{kv_heads} KV heads can be neither divided nor copied evenly over {split}"
        if (experts := self.size(*EXPERT_KEYS)) and experts % variant.ep:
            return f"{experts} experts are not divisible by ep={variant.ep}"
        if (layers := self.size("num_hidden_layers")) and layers < variant.pp:
            return f"{layers} layers are too few for pp={variant.pp}"
        if variant.mtp and not has_draft_model and not self._has_mtp_layer():
            return "the model has no MTP layer"
        return None

    def _has_mtp_layer(self) -> bool:
        classes = self.config.get("architectures")
        return bool(self.size(*_MTP_KEYS)) or classes in [[name] for name in _CLASSES_WITH_MTP]
