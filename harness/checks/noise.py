"""A server's rounding noise: how differently its decode and its prefill score the same tokens."""

import math
from collections.abc import Sequence
from itertools import islice
from statistics import fmean

from harness.core.divergence import gap
from harness.core.records import Sample
from harness.serving.live_server import LiveServer

# A sure token's log-probability is near 0 in any precision, so its rivals are scored too.
SCORED_TOKENS = 5
# Below this, decode and prefill round alike, as under deterministic inference. Layouts do not.
LEAST_MEASURABLE = 0.002
# The mean of fewer steps is too unsure to set a limit.
LEAST_STEPS = 16
# What a trained MoE gave in bf16, and with NVFP4's rounding.
ASSUMED, ASSUMED_IF_QUANTISED = 0.06, 0.4


def measure_noise(server: LiveServer, samples: Sequence[Sample]) -> float | None:
    """None if no token was decoded: the first of a reply comes from the prefill."""
    if not (decoded := [sample for sample in samples if len(sample.token_ids) > 1]):
        return None
    steps = []
    for sample, by_prefill in zip(decoded, server.score_by_prefill(decoded), strict=True):
        for ours, again in zip(sample.top_logprobs[1:], by_prefill[1:], strict=True):
            # A token that has left the list has fallen at least to its end.
            last = list(again.values())[-1]
            likeliest = islice(ours.items(), SCORED_TOKENS)
            steps.append(fmean(gap(value, again.get(token, last)) for token, value in likeliest))
    # Under coarse rounding the two agree exactly until one value rounds the other way, and then
    # differ in full. Two layouts differ from the first token, so the steps that agree are left out.
    differing = [step for step in steps if step >= LEAST_MEASURABLE]
    if len(differing) >= min(LEAST_STEPS, len(steps)) or math.inf in differing:
        return fmean(differing)
    return fmean([step for step in steps if step < LEAST_MEASURABLE])


def assumed_noise(server: LiveServer, measured: float | None) -> float | None:
    """The noise to assume if none could be measured. None means that the measurement is used."""
    if measured is not None and measured >= LEAST_MEASURABLE:
        return None
    info = server.info()
    if info.get("quantization") or server.has_quantised_checkpoint:
        return ASSUMED_IF_QUANTISED
    if info.get("dtype") in ("float32", "float"):
        return 0.0 if measured is None else None
    return ASSUMED
