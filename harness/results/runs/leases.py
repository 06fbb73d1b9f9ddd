"""What each lease of a run was spent on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from harness.core.records import Result, Run
from harness.core.usage import FailedTest, LeaseRecord, Usage


def lease_records(run: Run) -> Iterator[LeaseRecord]:
    served, of_launch = defaultdict(list), defaultdict(list)
    for result in run.results:
        of_launch[result.launch or result.id].append(result)
        for folder in result.leases:
            served[folder].append(result)
    for folder, usage in run.leases.items():
        results = served[folder]
        was_repeated = not results
        if was_repeated and not any(map(_needed_its_server, of_launch[usage.launch])):
            results = of_launch[usage.launch]  # every try went to the failure that it ended with
        yield LeaseRecord(usage, _failures(usage, results), was_repeated)


def _needed_its_server(result: Result) -> bool:
    return result.outcome == "passed" or result.is_waiting


def _failures(usage: Usage, results: Sequence[Result]) -> list[FailedTest]:
    """A test that passed needed the server anyway. With none, the failures took the whole lease."""
    failed = [result for result in results if result.outcome in ("failed", "quarantined")]
    shares = [result.call_seconds or 0 for result in failed]
    if not any(map(_needed_its_server, results)):
        shares = [usage.leased_s / len(failed) for _ in failed]
    return [
        FailedTest(result.id, round(seconds, 2), result.is_known or result.outcome == "quarantined")
        for result, seconds in zip(failed, shares, strict=True)
    ]
