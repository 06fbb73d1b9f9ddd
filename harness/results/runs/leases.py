"""What each lease of a run was spent on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from harness.core.records import Result, Run
from harness.core.usage import FailedTest, LeaseRecord, Usage


def lease_records(run: Run) -> Iterator[LeaseRecord]:
    served = defaultdict(list)
    for result in run.results:
        for folder in result.leases:
            served[folder].append(result)
    for folder, usage in run.leases.items():
        results = served[folder]
        yield LeaseRecord(usage, _failures(usage, results), was_repeated=not results)


def _failures(usage: Usage, results: Sequence[Result]) -> list[FailedTest]:
    """A test that passed needed the server anyway. With none, the failures took the whole lease."""
    failed = [result for result in results if result.outcome in ("failed", "quarantined")]
    shares = [result.call_seconds or 0 for result in failed]
    if not any(result.outcome == "passed" or result.is_waiting for result in results):
        shares = [usage.leased_s / len(failed) for _ in failed]
    return [
        FailedTest(result.id, round(seconds, 2), result.is_known or result.outcome == "quarantined")
        for result, seconds in zip(failed, shares, strict=True)
    ]
