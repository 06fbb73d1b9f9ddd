"""How many bytes a weight takes, module by module."""

import re
from dataclasses import dataclass

from harness.core.architecture import Architecture
from harness.core.errors import InputError
from harness.core.typos import check_spelling
from harness.engines.memory.flag_reader import FlagReader

UNQUANTIZED = "unquantized"

# The weight, and its share of a scale.
_BYTES = {"fp8": 1 + 4 / 128**2, "nvfp4": 1 / 2 + 1 / 16, "mxfp4": 1 / 2 + 1 / 32}
_FORMATS = {"modelopt_fp8": "fp8", "modelopt_fp4": "nvfp4"} | {name: name for name in _BYTES}
_EXCLUSION_KEYS = ("modules_to_not_convert", "ignored_layers", "exclude_modules", "ignore")
_KEYS = ("quant_method", "quant_algo", "kv_cache_quant_algo", "kv_cache_scheme", *_EXCLUSION_KEYS)


@dataclass(frozen=True)
class Precision:
    format: str
    plain_bytes: int  # of an activation, and of a weight that is not quantized
    excluded: re.Pattern[str] | None = None
    has_fp8_kv: bool = False

    def is_quantized(self, module: str) -> bool:
        is_excluded = self.excluded and self.excluded.search(f".{module}.")
        return self.format != UNQUANTIZED and not is_excluded

    def bytes_per_weight(self, module: str) -> float:
        if self.is_quantized(module):
            return _BYTES[self.format]
        return self.plain_bytes


def precision_of(model: Architecture, flags: FlagReader) -> Precision:
    # Left to itself, SGLang serves even a float32 checkpoint in 16 bits.
    is_float32 = flags.text("--dtype") in ("float", "float32")
    plain_bytes = 4 if is_float32 else 2
    check_spelling(model.quantization, _KEYS, model.source)
    asked = flags.text("--quantization")
    if not (method := model.quantization_method or asked):
        return Precision(UNQUANTIZED, plain_bytes)
    if method not in _FORMATS:
        raise InputError(f"the planner does not know {method} weights, only {', '.join(_BYTES)}")
    settings = model.quantization
    excluded: object = next(filter(None, map(settings.get, _EXCLUSION_KEYS)), [])
    if not isinstance(excluded, list):
        raise InputError(f"{model.source}: the modules left unquantized must be a list")
    if _FORMATS[method] in ("nvfp4", "mxfp4") and not settings:
        excluded = ["self_attn"]  # as most 4-bit checkpoints have it, and the heavier guess
    excluded_pattern = None
    if excluded:
        patterns = "|".join(re.escape(str(name)).replace(r"\*", ".*") for name in excluded)
        excluded_pattern = re.compile(rf"\.(?:{patterns})\.")
    return Precision(
        _FORMATS[method],
        plain_bytes,
        excluded=excluded_pattern,
        has_fp8_kv=bool(settings.get("kv_cache_quant_algo") or settings.get("kv_cache_scheme")),
    )
