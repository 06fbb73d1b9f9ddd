import hashlib
import math
from collections.abc import Sequence
from statistics import fmean

import pytest

from harness.checks.generation import require_true_weights
from harness.checks.noise import LEAST_MEASURABLE, assumed_noise, measure_noise
from harness.core.disaggregated import ROUTER
from harness.core.divergence import LEAST_LIMIT, NO_PARITY, compare
from harness.core.errors import InputError
from harness.core.per_runner import PerRunner
from harness.core.records import Parity
from harness.core.stats import MIN_PAST_RUNS, usual_range
from harness.core.validation import check_count
from harness.serving.live_server import LiveServer
from harness.serving.server import Server, live_of

# Prose, code, sums and other scripts, so that many experts are used.
PROMPTS = (
    "The river rose all night, and by morning the lower fields and the road were under water.",
    "def median(values):\n    ordered = sorted(values)\n    middle = len(ordered) // 2\n",
    "A crate holds 24 jars. With 17 full crates and 9 loose jars, the number of jars is",
    "Le train de nuit part à 21 h 40 et arrive le lendemain matin, après trois arrêts.",
    "今天下午下了一场大雨。雨停以后、街上的人又多了起来。",
    "SELECT city, count(*) AS orders FROM sales WHERE year = 2024 GROUP BY city ORDER BY",
    "Photosynthesis turns carbon dioxide and water into sugar. The energy for this comes from",
    '{"name": "pump-7", "status": "offline", "readings": [3.2, 3.4, 9.8], "last_seen":',
)
# In any precision. SGLang's own tests allow as much between two layouts.
MAX_GAP = 1.0
# Times the past mean, since any change of kernels gives different rounding errors.
PAST_MULTIPLE = 2
NO_PLAIN_VARIANT = (
    "with no plain variant in the file, parity finds only gross faults of the transfer"
)


def parity(
    server: Server,
    *,
    tolerance: PerRunner[float] | None = None,
    prompts: Sequence[str] = PROMPTS,
    tokens: int = 16,
) -> None:
    """Greedy tokens and log-probabilities agree with those of the file's first plain variant.

    Without a `tolerance`, the limit follows from that one's rounding noise and from the history.
    If that one has not run in this process, the verdict waits for the run's end or for `merge`.
    """
    __tracebackhide__ = True
    limit = MAX_GAP
    if tolerance is not None:
        limit = server.for_runner(tolerance)
    if not isinstance(limit, int | float) or not limit > 0:
        raise InputError(f"tolerance must be a positive number, not {limit!r}")
    if isinstance(prompts, str) or not prompts:
        raise InputError("prompts must be a list of texts")
    check_count("tokens", tokens)
    require_true_weights(server)
    live = live_of(server)
    check_results, samples = live.check_results, live.sample(prompts, tokens)
    probe = hashlib.sha256(repr((list(prompts), tokens)).encode()).hexdigest()[:12]
    record = Parity(live.baseline_id, probe, limit, samples, follows_noise=tolerance is None)
    check_results.parities.append(record)
    if live.launch_id == record.baseline:
        check_results.baselines[record.baseline, probe] = record
        fault = _take_noise(live, record)
        if live.role == ROUTER:
            check_results.notes.append(NO_PLAIN_VARIANT)
    else:
        if record.follows_noise:
            record.usual_limit = _usual_limit(check_results.past_values("parity_logprob_error"))
        if not (baseline := check_results.baselines.get((record.baseline, probe))):
            record.is_waiting = True
            return
        comparison = compare(record, baseline.samples, baseline.noise)
        check_results.metrics |= comparison.metrics
        fault = comparison.fault
    if fault:
        pytest.fail(fault, pytrace=False)


def _take_noise(live: LiveServer, record: Parity) -> str | None:
    """Record the baseline's noise. Returns a fault if it is so high that any variant would pass."""
    check_results, noise = live.check_results, measure_noise(live, record.samples)
    if noise is not None and math.isfinite(noise):
        check_results.metrics["parity_noise"] = round(noise, 6)
    usual = _usual_limit(check_results.past_values("parity_noise"))
    # Past runs in which decode and prefill agreed exactly give no usable limit.
    limit = MAX_GAP
    if usual and usual > PAST_MULTIPLE * LEAST_MEASURABLE:
        limit = min(usual, MAX_GAP)
    if noise is not None and not noise <= limit:
        if not record.follows_noise and live.role != ROUTER:
            return None
        found = f"decode's log-probabilities differ by {noise:.3g} on average, over {limit:.3g}"
        if limit != MAX_GAP:
            found += ", the limit from its past runs"
        return f"{NO_PARITY} its own prefill: {found}"
    assumed = assumed_noise(live, noise)
    record.noise = noise if assumed is None else assumed
    if assumed and record.follows_noise:
        check_results.notes.append(
            f"parity could measure no rounding noise, and assumes {assumed:g}"
        )
    return None


def _usual_limit(past: Sequence[float]) -> float | None:
    if len(past) < MIN_PAST_RUNS:
        return None
    return max(usual_range(past)[1], PAST_MULTIPLE * fmean(past), LEAST_LIMIT)
