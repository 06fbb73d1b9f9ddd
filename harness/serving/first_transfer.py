"""Send tokens through the router, prefill and decode, which no health check does."""

import random
import time
from collections.abc import Sequence
from statistics import median

from harness.core.attempt_folders import role_shown_by
from harness.core.errors import ServerError
from harness.diagnose.diagnosis import diagnose_files
from harness.diagnose.signature import Signature
from harness.engines.client import Client
from harness.runtime.options import RunOptions
from harness.runtime.watchdog.failure_analysis import Verdict, add_note
from harness.runtime.watchdog.watchdog import Watchdog
from harness.serving.evidence import Evidence
from harness.serving.failure import fail_attempt
from harness.serving.load import longest_prompt, random_prompt

PROMPT_TOKENS = 256
# For each pair of servers, since the router picks one at random. The first requests connect them.
REQUESTS = 5
# For a server that has refused a request because it is about to die.
CRASH_NOTICE_S = 2


def check_transfer(
    router: Client, watchdog: Watchdog, evidence: Evidence, options: RunOptions
) -> float:
    """Returns the time to the first token, in milliseconds."""
    try:
        return _time_first_tokens(router, options.starting_stall_s)
    except ServerError as error:
        verdict = watchdog.await_verdict(CRASH_NOTICE_S) or _explain(
            error, evidence, options.signatures
        )
        raise fail_attempt(evidence, verdict) from None


def _explain(error: ServerError, evidence: Evidence, signatures: Sequence[Signature]) -> Verdict:
    """Either side's log may hold the cause, and says more than the router's reply."""
    diagnosis = diagnose_files([evidence.folder], signatures).diagnosis
    if not diagnosis.fingerprint:
        add_note(evidence.folder, f"no transfer: {error}")
        diagnosis = diagnose_files([evidence.folder], signatures).diagnosis
    diagnosis.role = role_shown_by(diagnosis)
    return Verdict(diagnosis)


def _time_first_tokens(router: Client, timeout_s: float) -> float:
    info, randomness = router.info(), random.Random(0)
    tokens = min(PROMPT_TOKENS, longest_prompt(info))
    times_s = []
    for _ in range(REQUESTS * len(info["prefill"]) * len(info["decode"])):
        prompt, began = random_prompt(randomness, tokens), time.perf_counter()
        router.generate_first_token(timeout_s, prompt)
        times_s.append(time.perf_counter() - began)
    return round(1000 * median(times_s), 2)
