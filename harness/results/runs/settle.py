"""Judge the parity checks whose baseline ran in another process."""

from collections.abc import Callable, Sequence

from harness.core.divergence import compare
from harness.core.records import Diagnosis, Result


def settle_parity(
    results: Sequence[Result],
    diagnose: Callable[[str], Diagnosis],
    is_overdue: Callable[[str], bool],
) -> None:
    """Without its baseline a test goes on waiting, and fails too if that launch `is_overdue`."""
    baselines = {
        (parity.baseline, parity.probe): parity
        for result in results
        for parity in result.parities
        if result.launch == parity.baseline
    }
    for result in filter(lambda result: result.is_waiting, results):
        faults = []
        for parity in filter(lambda parity: parity.is_waiting, result.parities):
            if baseline := baselines.get((parity.baseline, parity.probe)):
                comparison = compare(parity, baseline.samples, baseline.noise)
                parity.is_waiting = False
                result.metrics |= comparison.metrics
                if comparison.fault:
                    faults.append(comparison.fault)
            elif is_overdue(parity.baseline):
                faults.append(f"no parity baseline: {parity.baseline} has no result for this check")
        if faults:
            if result.is_waiting:  # its quarantine is for a loss of parity, not of the baseline
                result.quarantine = None
            result.outcome = "quarantined" if result.quarantine else "failed"
            result.message, result.details = faults[0], "\n".join(faults)
            result.diagnosis = diagnose(faults[0])
        elif not result.is_waiting:
            result.outcome, result.diagnosis = "passed", None
            result.message = result.details = ""
