"""The nodes of a cluster, as one job for the watchdog."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import NoneType
from typing import TypeVar

from harness.core.errors import NodeLostError
from harness.diagnose.ranks import RankLayout
from harness.runtime.nodes import messages
from harness.runtime.nodes.remote import RemoteNode
from harness.runtime.watchdog.job import JobSnapshot
from harness.runtime.watchdog.movement import Places
from harness.runtime.watchdog.roster import Census
from harness.runtime.watchdog.snapshot import RankState

T = TypeVar("T")


def ask_all(nodes: Sequence[RemoteNode], request: messages.Request, shape: type[T]) -> list[T]:
    """The answers of the nodes that are not lost."""
    answers = []
    for answer in [node.ask(request, shape) for node in nodes]:
        with suppress(NodeLostError):
            answers.append(answer())
    return answers


class ClusterJob:
    def __init__(self, name: str, nodes: Sequence[RemoteNode], logs: Sequence[Path]) -> None:
        self.logs, self._name, self._nodes = logs, name, nodes
        self._parts = [node.jobs[name] for node in nodes]
        self._is_serving, self._worked_at = False, 0.0

    def exit_codes(self) -> dict[int, int]:
        codes = enumerate(part.exit_code for part in self._parts)
        return {index: code for index, code in codes if code is not None}

    def listens_on(self, port: int) -> bool:
        return any(ask_all(self._nodes[:1], messages.IsListening(self._name, port), bool))

    def terminate(self) -> None:
        self._tell_all(messages.Terminate(self._name))

    def kill(self) -> None:
        self._tell_all(messages.Kill(self._name))

    def census(self) -> Census:
        censuses = [part.census for part in self._parts]
        dead = sorted((m for c in censuses for m in c.dead), key=lambda m: m.died_at or 0)
        return Census([member for census in censuses for member in census.living], dead)

    def saw_work(self, is_serving: bool) -> bool:
        if is_serving and not self._is_serving:
            self._is_serving = True
            self._tell_all(messages.Serve(self._name))
        before, self._worked_at = self._worked_at, max(part.worked_at for part in self._parts)
        return self._worked_at > before

    def next_xid(self) -> str | None:
        return next((part.xids.popleft() for part in self._parts if part.xids), None)

    def lost_nodes(self, make_sure: bool = False) -> list[str]:
        asked_at = time.monotonic()
        while make_sure and any(not n.loss and n.heard_at < asked_at for n in self._nodes):
            time.sleep(0.02)  # bounded, since silence becomes a loss
        return [node.loss for node in self._nodes if node.loss]

    def locate(self) -> Places:
        answers = ask_all(self._nodes, messages.Locate(self._name), Places)
        return {name: place for places in answers for name, place in places.items()}

    def observe(self, layout: RankLayout) -> list[RankState]:
        answers = ask_all(self._nodes, messages.Observe(self._name, layout), list[RankState])
        return [rank for ranks in answers for rank in ranks]

    def examine(self, layout: RankLayout) -> JobSnapshot:
        whole = JobSnapshot([], [], {})
        for part in ask_all(self._nodes, messages.Examine(self._name, layout), JobSnapshot):
            whole.ranks += part.ranks
            whole.gpus += part.gpus
            for group, counts in part.collectives.items():
                whole.collectives.setdefault(group, {}).update(counts)
        return whole

    def _tell_all(self, request: messages.Request) -> None:
        for node in self._nodes:
            node.ask(request, NoneType)
