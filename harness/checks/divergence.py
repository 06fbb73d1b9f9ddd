"""How far a variant's output is from its baseline's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from harness.spec.records import Parity, Sample

# In tolerances. The tolerance is on a mean, and two single errors can add up to several of it.
NEAR_TIE = 5
NO_PARITY = "no parity with"


@dataclass(frozen=True)
class Comparison:
    metrics: dict[str, float]
    fault: str | None


def compare(parity: Parity, baseline: Sequence[Sample]) -> Comparison:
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
            if not _gap(theirs.logprobs[at], choices.get(token)) <= NEAR_TIE * parity.tolerance:
                faults.append(
                    f"prompt {number} diverges at token {at}, where there was no near tie"
                )
            break  # from here on they continue different texts
        differences += [_gap(*pair) for pair in pairs]

    mean = fmean(differences or [math.inf])
    if not mean <= parity.tolerance:
        faults.insert(
            0, f"log-probabilities differ by {mean:.3g} on average, over {parity.tolerance:g}"
        )
    return Comparison(
        {"parity_logprob_error": round(mean, 6)} if math.isfinite(mean) else {},
        f"{NO_PARITY} {parity.baseline}: {'; '.join(faults[:4])}" if faults else None,
    )


def _gap(one: float | None, other: float | None) -> float:
    """SGLang sends null for a NaN, which agrees with nothing."""
    return math.inf if one is None or other is None else abs(one - other)
