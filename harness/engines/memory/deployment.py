"""A model, a card, a release and flags, with the gaps filled in as SGLang would fill them."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from packaging.version import Version

from harness.core.architecture import Architecture
from harness.core.errors import InputError
from harness.core.flags import Flags
from harness.core.runner import Runner
from harness.engines.command import DRAFT_MODEL_FLAGS, FRACTION_FLAG
from harness.engines.memory.flag_reader import FlagReader, parse_count
from harness.engines.memory.kernels import Kernels, kernels_of
from harness.engines.memory.knowledge import Card, Release, card_of, release_of
from harness.engines.memory.layout import ParallelLayout, layout_of
from harness.engines.memory.precision import Precision, precision_of
from harness.engines.memory.schedule import Schedule, schedule_of
from harness.engines.memory.shape import ModelShape, shape_of

DISPATCH_TOKENS_VARIABLE = "SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"

_DISPATCH_TOKENS = 128
_KV_BYTES = {"bf16": 2, "bfloat16": 2, "fp8_e4m3": 1, "fp8_e5m2": 1, "fp4_e2m1": 1 / 2 + 1 / 16}
_WINDOW_RATIO = 0.8


@dataclass(frozen=True, kw_only=True)
class Deployment:
    shape: ModelShape
    precision: Precision
    card: Card
    version: Version
    release: Release
    layout: ParallelLayout
    schedule: Schedule
    kernels: Kernels
    fraction: float | None
    held_gib: float  # by other processes
    kv_bytes: float  # of one element
    page_tokens: int
    window_ratio: float  # a sliding-window layer's tokens, to a full layer's
    has_mtp_layer: bool  # as opposed to a draft model of its own
    dispatch_tokens: int  # of one rank, in DeepEP's low-latency buffer; 0: there is none
    rebalances_experts: bool
    passed_over: tuple[str, ...] = ()  # flags

    @property
    def kv_heads(self) -> int:
        """On one GPU. If there are fewer heads than ranks, they are copied."""
        return math.ceil(self.shape.kv_heads / self.layout.attention_tp)

    @property
    def stores_kv_scales(self) -> bool:
        return bool(self.shape.indexer) and self.kv_bytes == 1 and not self.kernels.has_trtllm_dsa


def deploy(
    model: Architecture,
    server_flags: Flags,
    env: Mapping[str, str],
    runner: Runner,
    version: Version,
    free_gib: float | None = None,
) -> Deployment:
    flags, card, release = FlagReader(server_flags), card_of(runner), release_of(version)
    model = _with_overrides(model, flags)
    shape, precision, layout = shape_of(model), precision_of(model, flags), layout_of(flags)
    variant, has_draft_model = layout.variant, bool(server_flags.keys() & DRAFT_MODEL_FLAGS)
    if objection := model.objection_to(variant, has_draft_model):
        raise InputError(objection)
    layout = layout.on(runner)
    if variant.ranks > (gpus := runner.gpus * layout.nodes):
        raise InputError(f"{variant.layout} needs {variant.ranks} GPUs; {runner.name} has {gpus}")

    window_ratio = flags.fraction("--swa-full-tokens-ratio") or _WINDOW_RATIO
    if flags.has("--disable-hybrid-swa-memory"):
        window_ratio = 1
    held_gib: float = 0
    if free_gib:
        held_gib = max(card.usable_gib - free_gib, 0)
    default_page_tokens = 64 if shape.indexer else 1
    deployment = Deployment(
        shape=shape,
        precision=precision,
        card=card,
        version=version,
        release=release,
        layout=layout,
        schedule=schedule_of(flags, shape, layout, card, release),
        kernels=kernels_of(flags, shape, precision, layout, card, release),
        fraction=flags.fraction(FRACTION_FLAG),
        held_gib=held_gib,
        kv_bytes=_kv_bytes(flags, shape, precision, card),
        page_tokens=flags.count("--page-size") or default_page_tokens,
        window_ratio=window_ratio,
        has_mtp_layer=bool(variant.mtp) and not has_draft_model,
        dispatch_tokens=0 if layout.deepep_mode in (None, "normal") else dispatch_tokens(env),
        rebalances_experts=flags.has("--enable-eplb"),
    )
    return replace(deployment, passed_over=tuple(flags.passed_over()))


def dispatch_tokens(env: Mapping[str, str]) -> int:
    if text := env.get(DISPATCH_TOKENS_VARIABLE):
        return parse_count(DISPATCH_TOKENS_VARIABLE, text, 1)
    return _DISPATCH_TOKENS


def _kv_bytes(flags: FlagReader, shape: ModelShape, precision: Precision, card: Card) -> float:
    if (dtype := flags.text("--kv-cache-dtype", ["auto", *_KV_BYTES])) in _KV_BYTES:
        return _KV_BYTES[dtype]
    is_fp8 = precision.has_fp8_kv
    if shape.indexer:
        is_fp8 = card.capability >= 10
    return 1 if is_fp8 else precision.plain_bytes


def _with_overrides(model: Architecture, flags: FlagReader) -> Architecture:
    try:
        overrides = json.loads(flags.text("--json-model-override-args") or "{}")
        return replace(model, config=model.config | overrides)
    except (ValueError, TypeError):
        raise InputError("--json-model-override-args must be a JSON object") from None
