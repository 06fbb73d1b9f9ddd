"""How far a variant's output is from its baseline's, and how far it may be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from harness.core.records import Parity, Sample

NOISE_MULTIPLE = 3
# After a change of kernels, a healthy layout can differ by this many times the noise.
HEALTHY_MULTIPLE = 1.5
# Under coarse rounding a healthy layout stays below the noise, and a broken model is not far above.
MOST_ABOVE_NOISE = 0.1
# Float32 sums that differ only in their order stay far below this.
LEAST_LIMIT = 0.001
# For a baseline that was stored without its noise.
FIXED_LIMIT = 0.1
# As a multiple of the limit. The limit is on a mean, and one token's gap can be much larger.
NEAR_TIE = 5
NO_PARITY = "no parity with"


@dataclass(frozen=True)
class Comparison:
    metrics: dict[str, float]
    fault: str | None


def compare(parity: Parity, baseline: Sequence[Sample], noise: float | None = None) -> Comparison:
    """`noise` is the rounding noise that was measured on the baseline."""
    limit, source = _limit(parity, noise)
    differences, faults = [], []
    for number, (ours, theirs) in enumerate(zip(parity.samples, baseline, strict=True), start=1):
        lengths = {(len(s.prompt_logprobs), len(s.token_ids)) for s in (ours, theirs)}
        if len(lengths) > 1:
            faults.append(f"prompt {number} or its reply has another number of tokens")
            continue
        pairs = list(zip(ours.prompt_logprobs, theirs.prompt_logprobs, strict=True))
        for at, (token, wanted) in enumerate(zip(ours.token_ids, theirs.token_ids, strict=True)):
            choices = theirs.top_logprobs[at]
            if token == wanted:
                pairs.append((ours.logprobs[at], theirs.logprobs[at]))
                continue
            if not gap(theirs.logprobs[at], choices.get(token)) <= NEAR_TIE * limit:
                faults.append(
                    f"prompt {number} diverges at token {at}, where there was no near tie"
                )
            break  # from here on they continue different texts
        differences += [gap(*pair) for pair in pairs]

    healthy = max(HEALTHY_MULTIPLE * (noise or 0), LEAST_LIMIT)
    if parity.usual_limit and (usual := max(parity.usual_limit, healthy)) < limit:
        limit, source = usual, ", the limit from its past runs"
    mean = fmean(differences or [math.inf])
    if not mean <= limit:
        faults.insert(
            0, f"log-probabilities differ by {mean:.3g} on average, over {limit:.3g}{source}"
        )
    metrics = {}
    if math.isfinite(mean):
        metrics["parity_logprob_error"] = round(mean, 6)
    if not faults:
        return Comparison(metrics, None)
    return Comparison(metrics, f"{NO_PARITY} {parity.baseline}: {'; '.join(faults[:4])}")


def gap(one: float | None, other: float | None) -> float:
    """SGLang sends null for a NaN, which agrees with nothing."""
    if one is None or other is None:
        return math.inf
    return abs(one - other)


def _limit(parity: Parity, noise: float | None) -> tuple[float, str]:
    if not parity.follows_noise:
        return parity.tolerance, ""
    if noise is None:
        return FIXED_LIMIT, ""
    limit = max(min(NOISE_MULTIPLE * noise, noise + MOST_ABOVE_NOISE), LEAST_LIMIT)
    return min(limit, parity.tolerance), f", the limit for a rounding noise of {noise:.3g}"
