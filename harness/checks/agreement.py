import hashlib
from collections.abc import Sequence

import pytest

from harness.checks.divergence import compare
from harness.checks.generation import require_true_weights
from harness.serving.server import Server, live_of
from harness.spec.errors import InputError
from harness.spec.per_runner import PerRunner
from harness.spec.records import Parity
from harness.spec.validation import check_count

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
TOLERANCE = 0.1


def parity(
    server: Server,
    *,
    tolerance: PerRunner[float] = TOLERANCE,
    prompts: Sequence[str] = PROMPTS,
    tokens: int = 16,
) -> None:
    """Greedy tokens and log-probabilities agree with those of the file's first variant.

    If that one has not run in this process, the verdict waits for the run's end or for `merge`.
    """
    __tracebackhide__ = True
    limit = server.for_runner(tolerance)
    if not isinstance(limit, int | float) or not limit > 0:
        raise InputError(f"tolerance must be a positive number, not {limit!r}")
    if isinstance(prompts, str) or not prompts:
        raise InputError("prompts must be a list of texts")
    check_count("tokens", tokens)
    require_true_weights(server)
    live = live_of(server)
    logbook, samples = live.logbook, live.sample(prompts, tokens)
    probe = hashlib.sha256(repr((list(prompts), tokens)).encode()).hexdigest()[:12]
    record = Parity(live.baseline_id, probe, limit, samples)
    logbook.parities.append(record)
    if live.launch_id == record.baseline:
        logbook.samples[record.baseline, probe] = samples
    elif baseline := logbook.samples.get((record.baseline, probe)):
        comparison = compare(record, baseline)
        logbook.metrics |= comparison.metrics
        if comparison.fault:
            pytest.fail(comparison.fault, pytrace=False)
    else:
        record.is_waiting = True
