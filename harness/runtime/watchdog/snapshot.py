"""The state of every rank, taken before the kill."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from harness.core.outputs import write_json, write_text
from harness.core.records import Suspect
from harness.diagnose.ranks import RankLayout
from harness.runtime.watchdog.roster import Member
from harness.runtime.watchdog.stacks import NoStackError, Stack, main_stack


@dataclass(frozen=True)
class RankState:
    name: str
    pid: int
    label: str | None
    rank: int | None
    state: str  # psutil's word, or "exited"
    stack: Stack = ()
    why_no_stack: str | None = None
    node: str | None = None

    def accused(self, reason: str) -> Suspect:
        return Suspect(self.pid, self.rank, self.label, reason, self.node)


def observe(members: Sequence[Member], layout: RankLayout) -> list[RankState]:
    def observe_one(member: Member) -> RankState:
        facts = str(member), member.pid, member.label, layout.global_rank(member.label)
        if member.died_at:
            return RankState(*facts, "exited", node=member.node)
        try:
            return RankState(*facts, member.state, main_stack(member.pid), node=member.node)
        except NoStackError as error:
            return RankState(*facts, member.state, why_no_stack=str(error), node=member.node)

    with ThreadPoolExecutor(max_workers=16) as pool:
        return sorted(pool.map(observe_one, members), key=lambda s: (s.rank or 0, s.pid))


def group_by_stack(states: Sequence[RankState]) -> list[list[RankState]]:
    """The largest group first."""
    groups: dict[object, list[RankState]] = {}
    # A rank that spins in a loop is caught at any of the loop's lines.
    spinning = {_without_last_line(s.stack) for s in states if s.state == psutil.STATUS_RUNNING}
    for state in states:
        place = _without_last_line(state.stack)
        if place not in spinning:
            place = state.stack
        groups.setdefault(place or state.why_no_stack, []).append(state)
    return sorted(groups.values(), key=len, reverse=True)


def _without_last_line(stack: Stack) -> Stack:
    if not stack:
        return ()
    return (stack[0]._replace(line=0), *stack[1:])


def short_name(label: str | None, pid: int, node: str | None) -> str:
    name = label or f"pid {pid}"
    return f"{name} on {node}" if node else name


def describe_group(group: Sequence[RankState], depth: int) -> list[str]:
    first = group[0]
    names = ", ".join(f"{short_name(s.label, s.pid, s.node)} ({s.state})" for s in group)
    frames = [str(frame) for frame in first.stack[:depth]]
    if not frames and first.why_no_stack:
        return [names, first.why_no_stack]
    return [names, *frames]


def save(states: Sequence[RankState], gpus: Sequence[object], folder: Path) -> None:
    groups = ("\n    ".join(describe_group(group, 200)) for group in group_by_stack(states))
    with suppress(OSError):
        write_text(folder / "ranks.stacks", "\n\n".join(groups) + "\n")
        write_json(folder / "ranks.json", {"format": 1, "ranks": states, "gpus": gpus})
