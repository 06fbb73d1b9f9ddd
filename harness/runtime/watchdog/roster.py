"""Who is in a job: its ranks, by process title or by RANK, and which of them have died."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from harness.diagnose.ranks import label_in_title
from harness.runtime.host.local import ProcessTree

REFRESH_INTERVAL_S = 1.0

_LAUNCHER = re.compile(r"\S*python\S* (-\S+ )*(sglang\.launch_server|\S*sglang serve)\b")
_VITAL_TITLES = ("sglang::scheduler", "sglang::detokenizer", "sglang::data_parallel_controller")


@dataclass(eq=False)
class Member:
    pid: int
    parent_pid: int
    node: str | None = None
    name: str = ""
    is_python: bool = False
    is_vital: bool = False  # SGLang cannot serve without it
    is_launcher: bool = False  # SGLang's, in a job that may be more than a server
    is_command: bool = False  # one that the harness started itself
    is_spawned: bool = False  # by multiprocessing, as ranks are
    is_resource_tracker: bool = False  # multiprocessing's
    is_killed_with_tree: bool = False  # with all the children of an ancestor, so it is no cause
    label: str | None = None
    state: str = psutil.STATUS_RUNNING
    stopped_at: float | None = None
    died_at: float | None = None
    exit_code: int | None = None  # known only if it was seen before its parent collected it

    def __str__(self) -> str:
        label = f"{self.label}, " if self.label else ""
        where = f" on {self.node}" if self.node else ""
        return f"{self.name.replace(' ', '_')} ({label}pid {self.pid}){where}"

    def shift_clock(self, seconds: float) -> None:
        """From another node's time to ours."""
        self.stopped_at = self.stopped_at and self.stopped_at + seconds
        self.died_at = self.died_at and self.died_at + seconds


@dataclass(frozen=True)
class Census:
    living: list[Member]
    dead: list[Member]  # ranks and vital processes, in order

    def is_needed(self, member: Member) -> bool:
        """Whether the job cannot go on without it, unlike a helper of its own."""
        if member.is_vital or member.is_launcher or member.is_command or member.label:
            return True
        # Ranks that have no name yet, or none at all, are spawned side by side.
        siblings = (other for other in self.living if other.parent_pid == member.parent_pid)
        return member.is_spawned and sum(other.is_spawned for other in siblings) > 1

    def workers(self) -> list[Member]:
        """The ranks or, in a job whose ranks have no names, the processes that look like ranks."""
        if ranks := [member for member in self.living if member.label]:
            return ranks
        members = [member for member in self.living if member.is_python] or self.living
        parents = {member.parent_pid for member in members}
        return [member for member in members if member.pid not in parents]


class Roster:
    def __init__(self, tree: ProcessTree, node: str | None) -> None:
        self.living: dict[int, Member] = {}
        self.dead: list[Member] = []
        self._processes: dict[int, psutil.Process] = {}  # of the living
        self._tree, self._node, self._refreshed_at = tree, node, 0.0

    def update(self, thoroughly: bool = False) -> Census:
        now = time.monotonic()
        is_refresh = thoroughly or now - self._refreshed_at > REFRESH_INTERVAL_S
        if is_refresh:  # a walk of all /proc
            self._refreshed_at = now
            self._discover()
        members = dict(self.living)
        for pid, member in members.items():
            try:
                # Unlike status(), this notices that another process has taken over the id.
                if is_refresh and not self._processes[pid].is_running():
                    raise psutil.NoSuchProcess(pid)
                member.state = self._processes[pid].status()
                if not member.is_vital and member.is_python:
                    self._read_title(member)
            except psutil.ZombieProcess:
                member.state = psutil.STATUS_ZOMBIE
            except psutil.Error:
                member.state = psutil.STATUS_DEAD
            if member.state == psutil.STATUS_STOPPED:
                member.stopped_at = member.stopped_at or now
            else:
                member.stopped_at = None
            if member.state in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
                del self.living[pid], self._processes[pid]
                member.died_at, member.exit_code = now, _exit_code_of_zombie(pid)
                if member.is_vital or member.label:
                    self.dead.append(member)
        for member in members.values():
            # It ignores SIGTERM and outlives its siblings, unless kill_process_tree takes them all.
            if member.is_resource_tracker and member.died_at:
                _mark_descendants(member.parent_pid, members)
        return Census(list(self.living.values()), list(self.dead))

    def _discover(self) -> None:
        for process in self._tree.processes():
            with suppress(psutil.Error):
                if not (member := self.living.get(pid := process.pid)):
                    member = self.living[pid] = Member(pid, process.ppid(), self._node)
                    self._processes[pid] = process
                if not member.is_vital:  # again and again, since it may have called exec
                    member.name = process.name()
                    command = " ".join(process.cmdline())
                    member.is_resource_tracker |= "multiprocessing.resource_tracker" in command
                    member.is_spawned = "multiprocessing.spawn" in command
                    member.is_launcher = _LAUNCHER.match(command) is not None
                    member.is_command = pid in self._tree.command_pids
                    is_python = "python" in Path(process.exe()).name
                    member.is_python = is_python and not member.is_resource_tracker
        if not any(member.is_vital for member in self.living.values()):
            self._label_by_variable()

    def _read_title(self, member: Member) -> None:
        title = next(iter(self._processes[member.pid].cmdline()), "").strip()
        parent = self.living.get(member.parent_pid)
        # A forked helper keeps its parent's title.
        if title.startswith(_VITAL_TITLES) and not (parent and parent.name == title):
            member.name, member.is_vital, member.label = title, True, None
            if title.startswith(_VITAL_TITLES[0]):
                member.label = label_in_title(title) or "TP0"

    def _label_by_variable(self) -> None:
        """A rank's helpers inherit RANK, so it goes to the first Python that has each value."""
        holders: dict[str, list[Member]] = {}
        for member in self.living.values():  # parents come first
            with suppress(psutil.Error):
                if (rank := self._processes[member.pid].environ().get("RANK", "")).isdigit():
                    holders.setdefault(rank, []).append(member)
        for rank, members in holders.items():
            pythons = [member for member in members if member.is_python]
            # One value for a whole family numbers the node, as in DeepEP's tests.
            is_node = len(holders) == 1 and len(pythons) > 2
            for member in members:
                is_rank = member is (pythons or members)[0] and not is_node
                member.label = f"rank {rank}" if is_rank else None


def _mark_descendants(pid: int, members: dict[int, Member]) -> None:
    for member in members.values():
        if member.parent_pid == pid and not member.is_killed_with_tree:
            member.is_killed_with_tree = True
            _mark_descendants(member.pid, members)


def stat_fields(pid: int) -> list[str]:
    """/proc/PID/stat from the state on, which is past a name that may hold spaces."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _exit_code_of_zombie(pid: int) -> int | None:
    with suppress(OSError, ValueError, IndexError):
        fields = stat_fields(pid)
        if fields[0] == "Z":
            return os.waitstatus_to_exitcode(int(fields[49]))
    return None
