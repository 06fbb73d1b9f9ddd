"""From all ranks' reports to one line for the log, which a signature turns into the diagnosis."""

from collections.abc import Collection, Iterable, Sequence

from harness.ep.reports import Mismatch, Timeout


def describe_timeouts(timeouts: Sequence[Timeout], timeout_s: float) -> str:
    """A rank that gives up falls silent, so later waits for it are only fallout."""
    step = min(timeout.step for timeout in timeouts)
    earliest = [timeout for timeout in timeouts if timeout.step == step]
    awaited = {peer for timeout in earliest for peer in timeout.awaited}
    waiting, first = name_ranks(timeout.rank for timeout in earliest), earliest[0]
    text = f"{waiting} waited {timeout_s:g} s for {name_ranks(awaited)} in {first.phase}"
    return f"ep timeout: {text} ({first.case}){at_fault(awaited)}"


def describe_mismatches(mismatches: Sequence[Mismatch]) -> str:
    """A wrong dispatch spoils its combine, so only the earliest operation counts."""

    def moment(mismatch: Mismatch) -> tuple[int, int, bool]:
        return mismatch.size, mismatch.number, mismatch.operation == "combine"

    first = min(mismatches, key=lambda mismatch: (moment(mismatch), mismatch.rank))
    peers = [mismatch for mismatch in mismatches if moment(mismatch) == moment(first)]
    involved = [rank for rank in first.involved if all(rank in peer.involved for peer in peers)]
    if first.operation == "dispatch" and len(involved) == 2 and involved[0] != first.rank:
        involved = involved[:1]  # one sender and one receiver, who only reported it
    return f"ep mismatch in {first.operation} ({first.case}): {first.text}{at_fault(involved)}"


def at_fault(ranks: Collection[int]) -> str:
    return f"; at fault: {name_ranks(ranks)}" if len(ranks) == 1 else ""


def name_ranks(ranks: Iterable[int]) -> str:
    names = [str(rank) for rank in sorted(set(ranks))]
    shown = [*names[:16], "..."] if len(names) > 16 else names
    return f"rank{'s' * (len(names) > 1)} {', '.join(shown)}"
