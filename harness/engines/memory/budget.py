"""One GPU's memory at one fraction, from the CUDA context to the heaviest batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from harness.engines.memory import reserve
from harness.engines.memory.deployment import Deployment
from harness.engines.memory.knowledge import fitted
from harness.engines.memory.kv_pool import Pool, size_pool
from harness.engines.memory.terms import Moment, Term, play
from harness.engines.memory.weights import WeightSizes

Verdict = Literal["fits", "tight", "oom", "pool-too-small"]

# A prompt that fills SGLang's largest prefill batch, and room for an answer.
_USEFUL_POOL_TOKENS = 20_000
_PREFILL_GRAPH_GATE_GIB = 4


@dataclass(frozen=True, kw_only=True)
class Budget:
    fraction: float
    free_before_load_gib: float  # what the fraction is a fraction of
    pool: Pool
    assured_tokens: int  # with every fitted term before the pool at the top of its range
    needed_tokens: int
    moments: list[Moment]
    loses_prefill_graphs: bool

    @property
    def peak(self) -> Moment:
        return min(self.moments, key=lambda moment: moment.free_gib)

    @property
    def oom(self) -> Moment | None:
        """The allocation that fails."""
        first = next((moment for moment in self.moments if moment.free_gib < 0), None)
        if first and not self.pool.tokens and first.term.kind not in ("process", "weights"):
            return None  # with no pool at all, SGLang stops once the weights are in
        return first

    @property
    def assured_headroom_gib(self) -> float:
        """With every fitted term at the top of its range."""
        return min(moment.free_gib - moment.uncertainty_gib for moment in self.moments)

    @property
    def fails(self) -> bool:
        return bool(self.oom) or self.pool.tokens < self.needed_tokens

    def verdict(self, margin_gib: float) -> Verdict:
        if self.fails:
            return "oom" if self.oom else "pool-too-small"
        may_fail = self.assured_headroom_gib < 0 or self.assured_tokens < self.needed_tokens
        is_tight = may_fail or self.peak.free_gib < margin_gib or self.loses_prefill_graphs
        return "tight" if is_tight else "fits"


def needed_tokens(context_tokens: int | None, max_total_tokens: int | None) -> int:
    """The smallest pool worth having. Half of a cap, which SGLang rounds down to pages."""
    limits = [_USEFUL_POOL_TOKENS]
    if context_tokens:
        limits.append(context_tokens)
    if max_total_tokens:
        limits.append((max_total_tokens + 1) // 2)
    return min(limits)


def budget_at(deployment: Deployment, weights: WeightSizes, fraction: float) -> Budget:
    usable_gib, schedule = deployment.card.usable_gib, deployment.schedule
    terms = list(_before_weights(deployment))
    free_before_load_gib = usable_gib - sum(term.gib for term in terms)
    pool_gib = fraction * free_before_load_gib - weights.gib
    if deployment.release.budgets_draft:
        pool_gib -= weights.draft_gib + weights.draft_copies_gib
    pool = size_pool(deployment, pool_gib)

    terms += _weights_and_pool(deployment, weights, pool)
    assured_pool = size_pool(deployment, pool_gib - sum(term.uncertainty_gib for term in terms))
    terms += reserve.buffers(deployment, pool)
    free_gib = usable_gib - sum(term.gib for term in terms if term.kind != "transient")
    is_gated = deployment.release.drops_prefill_graphs_when_short
    prefill_tokens = schedule.prefill_graph_tokens
    if is_gated and free_gib < _PREFILL_GRAPH_GATE_GIB:
        prefill_tokens = 0
    terms += reserve.autotune(deployment, pool)
    terms += reserve.graphs_and_serving(deployment, pool, prefill_tokens)
    terms += reserve.rebalancing(deployment, weights)
    return Budget(
        fraction=fraction,
        free_before_load_gib=free_before_load_gib,
        pool=pool,
        assured_tokens=assured_pool.tokens,
        needed_tokens=needed_tokens(schedule.context_tokens, schedule.max_total_tokens),
        moments=list(play(terms, usable_gib)),
        loses_prefill_graphs=prefill_tokens < schedule.prefill_graph_tokens,
    )


def _before_weights(deployment: Deployment) -> Iterator[Term]:
    phase = "start"
    yield Term(phase, "held by other processes", deployment.held_gib, "process")
    yield reserve.fitted_term(phase, "CUDA context", "context_gib", "process")
    if deployment.layout.variant.tp > 1:
        yield reserve.communicators(deployment.card)


def _weights_and_pool(deployment: Deployment, weights: WeightSizes, pool: Pool) -> list[Term]:
    phase, fit = "loading", fitted("quantized_loading_mib_per_layer")
    target = [
        Term(phase, "weights", weights.tensors_gib, "weights"),
        Term(phase, "loading overhead", weights.overhead_gib, "weights", fit),
    ]
    draft = [
        Term(phase, "draft's weights", weights.draft_gib, "weights"),
        Term(phase, "draft's own embedding and LM head", weights.draft_copies_gib, "transient"),
    ]
    kv = [Term(phase, "KV pool", pool.gib, "kv")]
    both = draft + kv if deployment.release.budgets_draft else kv + draft
    return [*target, *both, Term(phase, "draft's KV pool", pool.draft_gib, "kv")]
