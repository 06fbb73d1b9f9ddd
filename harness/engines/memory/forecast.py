"""A deployment's budget at every fraction, and which fraction to use."""

from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile

from harness.engines.flag_names import meanings_of
from harness.engines.memory.budget import Budget, Verdict, budget_at
from harness.engines.memory.default_fraction import default_fraction
from harness.engines.memory.deployment import Deployment
from harness.engines.memory.flag_reader import is_unmodelled
from harness.engines.memory.weights import WeightSizes, weigh

_FRACTIONS = [thousandths / 1000 for thousandths in range(5, 1000, 5)]


@dataclass(frozen=True, kw_only=True)
class Forecast:
    deployment: Deployment
    margin_gib: float
    weights: WeightSizes
    default_fraction: float
    budget: Budget  # at the deployment's fraction, or else at SGLang's default
    workable: tuple[float, float] | None  # the lowest and the highest
    recommended: float | None  # only advice: a run does not use it by itself
    default_budget: Budget
    nearest_safe: float | None  # to SGLang's default

    @property
    def verdict(self) -> Verdict:
        return self.budget.verdict(self.margin_gib)

    @property
    def fails(self) -> bool:
        return self.budget.fails

    @property
    def departure(self) -> float | None:
        """What a run passes when nobody gave a fraction. None leaves it to SGLang."""
        if self.default_budget.fails and not self.unmodelled:
            return self.nearest_safe
        return None

    @property
    def unmodelled(self) -> list[str]:
        """Flags that may put the forecast out by gigabytes."""
        return list(filter(is_unmodelled, self.deployment.passed_over))

    @property
    def not_understood(self) -> list[str]:
        """With these, the forecast is a guide and no verdict."""
        unknown = (flag for flag in self.deployment.passed_over if not meanings_of(flag))
        return list(dict.fromkeys([*self.unmodelled, *unknown]))

    @property
    def shown_verdict(self) -> Verdict | None:
        """With flags that are not understood, a failure is still shown, but a fit is not."""
        if self.not_understood and not self.fails:
            return None
        return self.verdict

    def at(self, fraction: float | None) -> "Forecast":
        deployment = replace(self.deployment, fraction=fraction)
        budget = budget_at(deployment, self.weights, fraction or self.default_fraction)
        return replace(self, deployment=deployment, budget=budget)


def make_forecast(deployment: Deployment, margin_gib: float) -> Forecast:
    weights, default = weigh(deployment), default_fraction(deployment)
    floor = weights.gib / deployment.card.usable_gib
    rising = (budget_at(deployment, weights, f) for f in _FRACTIONS if f > floor)
    with_a_pool = dropwhile(lambda budget: budget.pool.tokens < budget.needed_tokens, rising)
    workable = list(takewhile(lambda budget: not budget.oom, with_a_pool))
    span = recommended = nearest_safe = None
    if workable:
        span = workable[0].fraction, workable[-1].fraction
        recommended = _recommend(workable, margin_gib).fraction
        nearest_safe = _nearest_safe(workable, margin_gib, default).fraction
    return Forecast(
        deployment=deployment,
        margin_gib=margin_gib,
        weights=weights,
        default_fraction=default,
        budget=budget_at(deployment, weights, deployment.fraction or default),
        workable=span,
        recommended=recommended,
        default_budget=budget_at(deployment, weights, default),
        nearest_safe=nearest_safe,
    )


def _nearest_safe(workable: list[Budget], margin_gib: float, fraction: float) -> Budget:
    if fitting := [budget for budget in workable if budget.verdict(margin_gib) == "fits"]:
        return min(fitting, key=lambda budget: abs(budget.fraction - fraction))
    return _recommend(workable, margin_gib)


def _recommend(workable: list[Budget], margin_gib: float) -> Budget:
    """The largest pool that keeps the margin even if every fitted term is at its worst."""
    fitting = [budget for budget in workable if budget.verdict(margin_gib) == "fits"]
    if assured := [budget for budget in fitting if budget.assured_headroom_gib >= margin_gib]:
        return assured[-1]
    # No fraction is that safe, so take the middle: furthest from both OOM and too small a pool.
    candidates = fitting or workable
    return candidates[(len(candidates) - 1) // 2]
