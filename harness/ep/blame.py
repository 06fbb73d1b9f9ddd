"""Sum up the ranks' reports in one log line, which a signature turns into the diagnosis."""

import itertools
from collections.abc import Collection, Iterable, Sequence

from harness.ep.reports import Mismatch, Timeout


def describe_timeouts(timeouts: Sequence[Timeout], timeout_s: float) -> str:
    """Uses only the earliest step, since a rank that gives up makes later waits time out too."""
    step = min(timeout.step for timeout in timeouts)
    earliest = [timeout for timeout in timeouts if timeout.step == step]
    awaited = {peer for timeout in earliest for peer in timeout.awaited}
    waiting, first = name_ranks(timeout.rank for timeout in earliest), earliest[0]
    text = f"{waiting} waited {timeout_s:g} s for {name_ranks(awaited)} in {first.phase}"
    return f"ep timeout: {text} ({first.case}){at_fault(awaited)}"


def describe_mismatches(mismatches: Sequence[Mismatch]) -> str:
    """Uses every case, since one wrong row does not show whether its sender or receiver erred."""
    ordered = sorted(mismatches, key=lambda m: (m.size, m.number, m.operation == "combine", m.rank))
    first, involved = ordered[0], set(ordered[0].involved)
    for _, reports in itertools.groupby(ordered, lambda m: (m.size, m.number)):
        of_case = list(reports)
        # A wrong dispatch spoils its combine, so only the earliest operation counts.
        earliest = (m for m in of_case if m.operation == of_case[0].operation)
        involved.intersection_update(*(mismatch.involved for mismatch in earliest))
    return f"ep mismatch in {first.operation} ({first.case}): {first.text}{at_fault(involved)}"


def at_fault(ranks: Collection[int]) -> str:
    if len(ranks) != 1:
        return ""
    return f"; at fault: {name_ranks(ranks)}"


def name_ranks(ranks: Iterable[int]) -> str:
    names = [str(rank) for rank in sorted(set(ranks))]
    if len(names) > 16:
        names[16:] = ["..."]
    noun = "ranks" if len(names) > 1 else "rank"
    return f"{noun} {', '.join(names)}"
