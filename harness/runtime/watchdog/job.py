"""What the watchdog can learn of a job, and how it learns it on this machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from harness.diagnose.ranks import RankLayout
from harness.runtime.host.deadline import within
from harness.runtime.host.gpus import Gpu
from harness.runtime.host.local import ProcessTree
from harness.runtime.host.xid import XidEvents
from harness.runtime.watchdog import movement, snapshot
from harness.runtime.watchdog.flight_recorder import FlightRecorder
from harness.runtime.watchdog.progress import WorkMeter
from harness.runtime.watchdog.roster import Census, Roster

NVML_TIMEOUT_S = 3


@dataclass
class JobSnapshot:
    """All that is kept of a job before the kill."""

    ranks: list[snapshot.RankState]
    gpus: list[dict[str, object]]
    collectives: dict[str, dict[int, int]]


class Job(Protocol):
    """Running commands and their descendants, on one node or several."""

    @property
    def logs(self) -> Sequence[Path]:
        """One for each command, on this machine."""

    def exit_codes(self) -> dict[int, int]: ...

    def listens_on(self, port: int) -> bool: ...

    def terminate(self) -> None:
        """Ask every process to end, without waiting."""

    def kill(self) -> None: ...

    def census(self) -> Census: ...

    def saw_work(self, is_serving: bool) -> bool:
        """Whether it has done work that prints nothing, since the previous call."""

    def next_xid(self) -> str | None: ...

    def lost_nodes(self, make_sure: bool = False) -> list[str]:
        """Each with the reason. To `make_sure`, it waits until every other node has answered."""

    def locate(self) -> movement.Places: ...

    def observe(self, layout: RankLayout) -> list[snapshot.RankState]: ...

    def examine(self, layout: RankLayout) -> JobSnapshot: ...


class LocalJob:
    def __init__(
        self, tree: ProcessTree, gpus: Sequence[Gpu], folder: Path, node: str | None = None
    ) -> None:
        self.logs = [command.log for command in tree.commands]
        self._tree, self._gpus, self._recorder = tree, gpus, FlightRecorder(folder)
        self._roster, self._meter, self._node = Roster(tree, node), WorkMeter(), node

    @property
    def tree(self) -> ProcessTree:
        return self._tree

    def __enter__(self) -> Self:
        self._xids = XidEvents(self._gpus)
        return self

    def __exit__(self, *exception: object) -> None:
        self._xids.close()

    def exit_codes(self) -> dict[int, int]:
        return self._tree.exit_codes()

    def listens_on(self, port: int) -> bool:
        return self._tree.listens_on(port)

    def terminate(self) -> None:
        self._tree.terminate()

    def kill(self) -> None:
        self._tree.kill()

    def census(self) -> Census:
        return self._roster.update()

    def saw_work(self, is_serving: bool) -> bool:
        # A new process shows its work only from its second sample, so find it at once.
        members = self._roster.update(thoroughly=True).living
        # Once it serves, its front end is busy answering us whether or not the ranks work.
        front_end = {m.parent_pid for m in members if m.is_vital and is_serving}
        return self._meter.saw_work(m for m in members if m.pid not in front_end)

    def next_xid(self) -> str | None:
        xid = self._xids.poll()
        if xid and self._node:
            return f"{xid} on {self._node}"
        return xid

    def lost_nodes(self, make_sure: bool = False) -> list[str]:
        return []

    def locate(self) -> movement.Places:
        return movement.locate(self._roster.update(thoroughly=True).living)

    def observe(self, layout: RankLayout) -> list[snapshot.RankState]:
        census = self._roster.update(thoroughly=True)
        members = census.workers()
        members += [m for m in census.living if m.stopped_at and m not in members]
        # Ranks of an earlier server or job are no part of this hang.
        parents = {member.parent_pid for member in members}
        members += [m for m in census.dead if m.label and m.parent_pid in parents]
        return snapshot.observe(members, layout)

    def examine(self, layout: RankLayout) -> JobSnapshot:
        listening = self._recorder.request_dumps()
        ranks = self.observe(layout)
        try:
            gpus = within(NVML_TIMEOUT_S, lambda: [gpu.state() for gpu in self._gpus])
        except TimeoutError:  # which must not cost the stacks
            gpus = [{"index": gpu.index, "unknown": "NVML gave no answer"} for gpu in self._gpus]
        stopped = sum(rank.state == "stopped" for rank in ranks)
        return JobSnapshot(ranks, gpus, dict(self._recorder.collectives(listening - stopped)))
