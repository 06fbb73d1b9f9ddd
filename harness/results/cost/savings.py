"""The hours that a night need not have taken. No hour is counted in two savings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.core.ids import file_of
from harness.core.usage import Phase
from harness.results.cost.account import Account, LeaseCost, launches_of

LARGEST = 5
MIN_SHARE = 0.001  # of the night
# A healthy lease takes less than this to begin, and to end.
USUAL_OVERHEAD_S = 30

_OVERHEADS: dict[Phase, str] = {
    "waiting": "The GPUs were leased, and not yet free or checked. Find what else uses them.",
    "teardown": "Servers were slow to end, or to give their memory back.",
}


@dataclass(frozen=True)
class Saving:
    hours: float
    machine: str
    launches: list[str]
    advice: str


def largest_savings(night: Account) -> list[Saving]:
    by_machine = defaultdict(list)
    for lease in night.leases:
        by_machine[lease.machine].append(lease)
    found = (saving for leases in by_machine.values() for saving in _on_one_machine(leases))
    worthwhile = (saving for saving in found if saving.hours > MIN_SHARE * night.hours())
    return sorted(worthwhile, key=lambda saving: -saving.hours)[:LARGEST]


def _on_one_machine(leases: Sequence[LeaseCost]) -> Iterator[Saving]:
    needed = []
    for launch in Account(leases).by_launch().values():
        wasted = defaultdict(list)
        for lease in launch.leases:
            if advice := _why_wasted(lease):
                wasted[advice].append(lease)
            else:
                needed.append(lease)
        for advice, group in wasted.items():
            yield _saving(Account(group).hours(), group, advice)
    yield from _in_needed_leases(needed)


def _why_wasted(lease: LeaseCost) -> str | None:
    if lease.known_failure_hours >= 0.99 * lease.hours():
        return "It failed in a way that was already known. Disable it until it is fixed."
    if lease.was_predicted:
        return (
            "It ran out of memory as the planner predicted. Lower its fraction. "
            "`audit` warns of this before the night, unless the command line sets the fraction."
        )
    if lease.was_repeated:
        return "It had to be started again. Fix what ended the first try."
    return None


def _in_needed_leases(leases: Sequence[LeaseCost]) -> Iterator[Saving]:
    for launch in Account(leases).by_launch().values():
        advice = "Some of its tests failed in a way that was already known. Skip them for now."
        yield _saving(min(launch.known_failure_hours, launch.hours("tests")), launch.leases, advice)
    first_starts = []
    for same in _with_the_same_server(leases):
        first_starts.append(same[0])
        again = Account(same[1:])
        advice = f"{len(same)} launches start the same server. Put their tests behind one."
        if len({file_of(lease.usage.launch) for lease in same}) > 1:
            advice = "Several files start the same server. Put their tests into one file."
        yield _saving(again.hours() - again.hours("tests"), same, advice)
    yield from _in_starts(first_starts)


def _with_the_same_server(leases: Sequence[LeaseCost]) -> list[list[LeaseCost]]:
    """One launch that ran twice, as in two runs of a day, did so on purpose."""
    groups: list[list[LeaseCost]] = []
    for lease in leases:
        twins = (g for g in groups if lease.server and g[0].server == lease.server)
        if group := next((g for g in twins if lease.usage.launch not in launches_of(g)), None):
            group.append(lease)
        else:
            groups.append([lease])
    return groups


def _in_starts(leases: Sequence[LeaseCost]) -> Iterator[Saving]:
    if compiling := _dearest_in("compiling", leases):
        advice = "Kernels were compiled or tuned. Keep the JIT caches from night to night."
        yield _saving(Account(compiling).hours("compiling"), compiling, advice)
    for lease in leases:
        if (excess := lease.hours("graphs") - lease.hours("tests")) > 0:
            advice = (
                "Capturing graphs took longer than its tests. "
                "Lower --cuda-graph-max-bs-decode or --cuda-graph-max-bs-prefill."
            )
            yield _saving(excess, [lease], advice)
    for phase, advice in _OVERHEADS.items():
        if slow := _dearest_in(phase, leases, USUAL_OVERHEAD_S):
            usual = sum(lease.hours_in(USUAL_OVERHEAD_S) for lease in slow)
            yield _saving(Account(slow).hours(phase) - usual, slow, advice)


def _dearest_in(phase: Phase, leases: Sequence[LeaseCost], over_s: float = 0) -> list[LeaseCost]:
    dear = (lease for lease in leases if lease.usage.phases_s.get(phase, 0) > over_s)
    return sorted(dear, key=lambda lease: -lease.hours(phase))


def _saving(hours: float, leases: Sequence[LeaseCost], advice: str) -> Saving:
    return Saving(hours, leases[0].machine, launches_of(leases), advice)
