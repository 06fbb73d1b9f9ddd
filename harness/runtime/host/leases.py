"""Leases on GPUs and ports, among all processes that share a folder.

GPUs are granted in order of arrival: a request may not take a GPU that an earlier one is
waiting for. So an 8-GPU test waits for the small tests that are running, and for no later one.
A reservation is a ticket that stays in the queue, so no later request may take its GPUs.
"""

import json
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import InfrastructureError
from harness.core.locks import Lock, try_lock
from harness.core.ownership import Kind, is_ours
from harness.core.progress import ProgressFn
from harness.runtime.host.ports import wait_for_ports

POLL_INTERVAL_S = 0.1
LEASE_TIMEOUT_S = 4 * 3600.0


@dataclass(frozen=True)
class Lease:
    gpu_uuids: tuple[str, ...]
    port_blocks: tuple[range, ...]
    locks: tuple[Lock, ...]


@dataclass(frozen=True)
class _Ticket:
    number: int
    lock: Lock


# This process's own, by lease folder: the ticket and its GPUs.
_reservations: dict[Path, tuple[_Ticket, Sequence[str]]] = {}


@dataclass(frozen=True)
class Leases:
    folder: Path
    timeout_s: float

    @contextmanager
    def hold(
        self,
        candidates: Sequence[str],
        count: int,
        holder: str,
        say: ProgressFn,
        port_blocks: int = 1,
    ) -> Iterator[Lease]:
        """Lease `count` of the candidate GPUs, best first, and blocks of ports."""
        note = f"{holder} (pid {os.getpid()} on {socket.gethostname()})"
        with ExitStack() as held:
            with self._using_folder():
                gpus = self._lease_gpus(candidates, count, say)
                locks = [held.enter_context(lock) for lock in gpus.values()]
                blocks = []
                for _ in range(port_blocks):
                    ports, port_lock = wait_for_ports(self.folder, self.timeout_s, say)
                    blocks.append(ports)
                    locks.append(held.enter_context(port_lock))
                for lock in locks:
                    lock.sign(note)
            yield Lease(tuple(gpus), tuple(blocks), tuple(locks))

    @contextmanager
    def reserve(self, candidates: Sequence[str], count: int, say: ProgressFn) -> Iterator[None]:
        """Meanwhile this process's leases are on the same `count` GPUs, and no other's are."""
        with ExitStack() as held:
            with self._using_folder():
                ticket = held.enter_context(self._ticket(candidates))
                gpus = self._wait_for_gpus(ticket, candidates, count, say)
                for lock in gpus.values():  # the ticket keeps later requests off them
                    lock.release()
                with self._queue_lock(time.monotonic() + self.timeout_s):
                    ticket.lock.sign(json.dumps(list(gpus)))
            _reservations[self.folder] = ticket, list(gpus)
            held.callback(_reservations.pop, self.folder)
            yield

    @contextmanager
    def _using_folder(self) -> Iterator[None]:
        try:
            self._make_folder()
            yield
        except OSError as error:
            message = f"cannot use the lease folder {self.folder}: {error.strerror}"
            raise InfrastructureError(message) from None

    def _make_folder(self) -> None:
        with suppress(FileExistsError):
            self.folder.mkdir(parents=True)
            # For every user. Not sticky: Linux would refuse O_CREAT on another user's lock.
            self.folder.chmod(0o777)

    def _lease_gpus(
        self, candidates: Sequence[str], count: int, say: ProgressFn
    ) -> dict[str, Lock]:
        if not count:
            return {}
        if self.folder in _reservations:
            ticket, reserved = _reservations[self.folder]
            return self._wait_for_gpus(ticket, reserved, count, say)
        with self._ticket(candidates) as ticket:
            return self._wait_for_gpus(ticket, candidates, count, say)

    def _wait_for_gpus(
        self, ticket: _Ticket, candidates: Sequence[str], count: int, say: ProgressFn
    ) -> dict[str, Lock]:
        deadline, announced = time.monotonic() + self.timeout_s, False
        while True:
            with self._queue_lock(deadline):
                waiting = self._waiting()
                spoken_for = {gpu for n in waiting if n < ticket.number for gpu in waiting[n]}
                if taken := self._take([c for c in candidates if c not in spoken_for], count):
                    return taken
                holders = self._holders(candidates)
            if time.monotonic() > deadline:
                raise InfrastructureError(
                    f"no lease on {count} GPU(s) within {self.timeout_s:g} s; {holders}"
                )
            if not announced:
                say(f"waiting for {count} GPU(s); {holders}")
                announced = True
            time.sleep(POLL_INTERVAL_S)

    @contextmanager
    def _ticket(self, candidates: Sequence[str]) -> Iterator[_Ticket]:
        with self._queue_lock(time.monotonic() + self.timeout_s), ExitStack() as undo:
            number = max(self._waiting(), default=0) + 1
            while (self.folder / f"ticket-{number}").exists():  # someone else's file
                number += 1
            ticket = try_lock(self.folder / f"ticket-{number}")
            assert ticket, "no live ticket has this number"
            undo.enter_context(ticket)  # on a full disk, nobody may find it locked and blank
            ticket.sign(json.dumps(list(candidates)))
            undo.pop_all()
        with ticket:
            yield _Ticket(number, ticket)

    def _queue_lock(self, deadline: float) -> Lock:
        """Held for a moment around every look at tickets and GPU locks."""
        deadline = max(deadline, time.monotonic() + 5)
        while not (lock := try_lock(self.folder / "queue.lock")):
            if time.monotonic() > deadline:
                raise InfrastructureError(f"a stopped process holds {self.folder}/queue.lock")
            time.sleep(0.005)
        return lock

    def _waiting(self) -> dict[int, list[str]]:
        """The candidates of each live ticket, by number. Removes those that nobody holds."""
        waiting = {}
        for path in self.folder.glob("ticket-*"):
            if not is_ours(path, Kind.TICKET):
                continue
            if abandoned := try_lock(path):
                with abandoned, suppress(PermissionError):
                    path.unlink()
            else:
                waiting[int(path.name.removeprefix("ticket-"))] = json.loads(path.read_text())
        return waiting

    def _take(self, uuids: Sequence[str], count: int) -> dict[str, Lock]:
        """All of `count` GPUs or none, so that two large requests cannot deadlock."""
        taken = {}
        with ExitStack() as undo:
            for uuid in uuids:
                if lock := try_lock(self.folder / f"{uuid}.lock"):
                    taken[uuid] = undo.enter_context(lock)
                if len(taken) == count:
                    undo.pop_all()
                    return taken
        return {}

    def _holders(self, uuids: Sequence[str]) -> str:
        notes = set()
        for path in (self.folder / f"{uuid}.lock" for uuid in uuids):
            if free := try_lock(path):
                free.release()
            else:
                notes.add(path.read_text(errors="replace"))
        if names := ", ".join(sorted(filter(None, notes))):
            return f"held by {names}"
        return "an earlier request goes first"
