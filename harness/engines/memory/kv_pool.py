"""The KV pool that SGLang makes of a given budget."""

from dataclasses import dataclass

from harness.engines.memory.deployment import Deployment
from harness.engines.memory.knowledge import GIB

_SCALE_BYTES_PER_ELEMENT = 4 / 128


@dataclass(frozen=True)
class Pool:
    """Of one DP rank, which is also what SGLang logs."""

    tokens: int
    gib: float
    draft_gib: float
    request_slots: int


def size_pool(deployment: Deployment, budget_gib: float) -> Pool:
    shape, release = deployment.shape, deployment.release
    layers = shape.layers - shape.window_layers * (1 - deployment.window_ratio)
    draft_layers = 1 if deployment.has_mtp_layer else 0
    budgeted_layers = layers
    if release.budgets_draft:
        budgeted_layers += draft_layers
    budgeted_bytes = _bytes_per_layer(
        deployment, with_scales=deployment.stores_kv_scales and release.budgets_kv_scales
    )
    tokens = max(int(budget_gib * GIB / (budgeted_layers * budgeted_bytes)), 0)
    tokens = min(tokens, deployment.schedule.max_total_tokens or tokens)
    tokens -= tokens % deployment.page_tokens
    layer_gib = tokens * _bytes_per_layer(deployment, deployment.stores_kv_scales) / GIB
    slots = _request_slots(deployment, tokens)
    return Pool(tokens, layers * layer_gib, draft_layers * layer_gib, slots)


def _bytes_per_layer(deployment: Deployment, with_scales: bool) -> float:
    """Of one token, on one GPU."""
    shape = deployment.shape
    if not (latent := shape.latent):
        return deployment.kv_heads * (shape.head_dim + shape.v_head_dim) * deployment.kv_bytes
    index_bytes = 0.0
    if shape.indexer:
        index_bytes = shape.indexer.head_dim * (1 + _SCALE_BYTES_PER_ELEMENT)
    if with_scales:  # and with its rotary part left in bf16
        return latent.kv_rank * (1 + _SCALE_BYTES_PER_ELEMENT) + 2 * latent.rope_dim + index_bytes
    return (latent.kv_rank + latent.rope_dim) * deployment.kv_bytes + index_bytes


def _request_slots(deployment: Deployment, tokens: int) -> int:
    schedule = deployment.schedule
    slots = estimate = min(max(512 * tokens // schedule.context_tokens, 2048), 4096)
    if schedule.max_requests:
        slots = max(schedule.max_requests // deployment.layout.variant.dp, 1)
    if deployment.release.caps_requests_at_estimate:
        slots = min(slots, estimate)
    return min(slots, tokens // 2)
