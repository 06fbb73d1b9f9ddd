"""Name the rank that causes a hang. It does no I/O, and names none if the evidence is unclear."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence

import psutil

from harness.core.records import Suspect
from harness.runtime.watchdog.snapshot import RankState, group_by_stack

COLLECTIVE = re.compile(
    r"all_?reduce|all_?gather|reduce_scatter|all_to_all|broadcast|barrier|synchronize"
    r"|distributed_c10d|rendezvous|deep_ep"
)
_SLOW_WORK = re.compile(r"compil|jit\b|autotun|nvrtc|cpp_extension|load_weights|safetensors")


def find_suspects(
    states: Sequence[RankState], collectives: Mapping[str, Mapping[int, int]]
) -> list[Suspect]:
    # The process state goes first: a stopped rank can have the same stack as a healthy one.
    findings = (
        ([s for s in states if s.state == psutil.STATUS_STOPPED], "is stopped"),
        (_behind(states, collectives), "never began the collective that the others are in"),
        (_exited(states), "has exited while the others wait"),
        _odd_stack(states),
    )
    odd, reason = next((finding for finding in findings if finding[0]), ([], ""))
    return [state.accused(reason) for state in odd]


def is_slow_work(before: Sequence[RankState], after: Sequence[RankState]) -> bool:
    """Whether a rank is compiling or loading inside its own process, by two looks at it."""
    for old, new in zip(before, after, strict=False):
        is_busy = new.state in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
        if old.stack != new.stack:
            frames = new.stack
        elif is_busy:
            frames = new.stack[:1]
        else:
            continue
        if any(_SLOW_WORK.search(str(frame)) for frame in frames):
            return True
    return False


def _behind(
    states: Sequence[RankState], collectives: Mapping[str, Mapping[int, int]]
) -> list[RankState]:
    def ranks(is_chosen: Callable[[int, int], bool]) -> set[int]:
        unequal = (group for group in collectives.values() if len(set(group.values())) > 1)
        return {r for g in unequal for r, n in g.items() if is_chosen(n, max(g.values()))}

    # A rank that is ahead in one group is waiting there, and so late for the others.
    late = ranks(operator.lt) - ranks(operator.eq)
    return [state for state in states if state.rank in late]


def _exited(states: Sequence[RankState]) -> list[RankState]:
    exited = [state for state in states if state.state == "exited"]
    others = [state for state in states if state not in exited]
    if len(exited) <= len(others) or any(map(_is_waiting, others)):
        return exited
    return []


def _odd_stack(states: Sequence[RankState]) -> tuple[list[RankState], str]:
    living = [state for state in states if state.state != "exited"]
    if len(living) < 2 or not all(state.stack for state in living):
        return [], ""
    elsewhere = [state for state in living if not _is_waiting(state)]
    if 0 < len(elsewhere) <= len(living) / 2:
        return elsewhere, "is not in the collective that the others wait in"
    majority, *others = group_by_stack(living)
    odd = [state for group in others for state in group]
    # If the few are the ones waiting, they are the victims.
    if len(majority) > len(odd) and (_is_waiting(majority[0]) or not any(map(_is_waiting, odd))):
        return odd, "has a stack unlike the others'"
    return [], ""


def _is_waiting(state: RankState) -> bool:
    return any(COLLECTIVE.search(str(frame)) for frame in state.stack[:3])
