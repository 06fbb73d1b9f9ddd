"""Leases on GPUs and ports, among all processes that share a folder.

GPUs are granted in order of arrival: a request may not take a GPU that an earlier one is
waiting for. So an 8-GPU test waits for the small tests that are running, and for no later one.
"""

import json
import os
import re
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.host.locks import Lock, try_lock
from harness.spec.errors import InfrastructureError, InputError

# Below the range from which Linux picks the ports of outgoing connections.
DEFAULT_PORTS = "20000-32000"
PORTS_PER_LEASE = 64
POLL_INTERVAL_S = 0.1
PORTS_TIMEOUT_S = 75.0  # a closed connection keeps its port for 60 s
LEASE_TIMEOUT_S = 4 * 3600.0


def port_blocks() -> list[range]:
    text = os.environ.get("MOE_HARNESS_PORTS") or DEFAULT_PORTS
    bounds = re.fullmatch(r"(\d{4,5})-(\d{4,5})", text)
    first, last = map(int, bounds.groups()) if bounds else (0, 0)
    # Aligned, so that runs with different ranges still lock the same blocks.
    starts = range(32, min(last, 65535) - PORTS_PER_LEASE + 1, PORTS_PER_LEASE)
    if blocks := [range(start, start + PORTS_PER_LEASE) for start in starts if start >= first]:
        return blocks
    raise InputError(f"MOE_HARNESS_PORTS={text}: give 128 ports or more, as in {DEFAULT_PORTS}")


@dataclass(frozen=True)
class Lease:
    gpu_uuids: tuple[str, ...]
    ports: range
    locks: tuple[Lock, ...]


@dataclass(frozen=True)
class Leases:
    folder: Path
    timeout_s: float

    @contextmanager
    def hold(
        self, candidates: Sequence[str], count: int, holder: str, say: Callable[[str], None]
    ) -> Iterator[Lease]:
        """Lease `count` of the candidate GPUs, best first, and a block of ports."""
        note = f"{holder} (pid {os.getpid()} on {socket.gethostname()})"
        with ExitStack() as held:
            try:
                self._make_folder()
                gpus = self._wait_for_gpus(candidates, count, say) if count else {}
                locks = [held.enter_context(lock) for lock in gpus.values()]
                ports, port_lock = self._wait_for_ports(say)
                locks.append(held.enter_context(port_lock))
                for lock in locks:
                    lock.sign(note)
            except OSError as error:
                message = f"cannot use the lease folder {self.folder}: {error.strerror}"
                raise InfrastructureError(message) from None
            yield Lease(tuple(gpus), ports, tuple(locks))

    def _make_folder(self) -> None:
        with suppress(FileExistsError):
            self.folder.mkdir(parents=True)
            # For every user. Not sticky: Linux would refuse O_CREAT on another user's lock.
            self.folder.chmod(0o777)

    def _wait_for_gpus(
        self, candidates: Sequence[str], count: int, say: Callable[[str], None]
    ) -> dict[str, Lock]:
        deadline = time.monotonic() + self.timeout_s
        with self._queue_lock(deadline):
            number = max(self._waiting(), default=0) + 1
            ticket = try_lock(self.folder / f"ticket-{number}")
            assert ticket, "no live ticket has this number"
            ticket.sign(json.dumps(list(candidates)))
        with ticket:
            announced = False
            while True:
                with self._queue_lock(deadline):
                    waiting = self._waiting()
                    spoken_for = {gpu for n in waiting if n < number for gpu in waiting[n]}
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

    def _queue_lock(self, deadline: float) -> Lock:
        """Held for a moment around every look at tickets and GPU locks."""
        deadline = max(deadline, time.monotonic() + 5)
        while not (lock := try_lock(self.folder / "queue.lock")):
            if time.monotonic() > deadline:
                raise InfrastructureError(f"a stopped process holds {self.folder}/queue.lock")
            time.sleep(0.005)
        return lock

    def _waiting(self) -> dict[int, list[str]]:
        """The candidates of each live ticket, by number. Removes the tickets of the departed."""
        waiting = {}
        for path in self.folder.glob("ticket-*"):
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
        names = ", ".join(sorted(filter(None, notes)))
        return f"held by {names}" if names else "an earlier request goes first"

    def _wait_for_ports(self, say: Callable[[str], None]) -> tuple[range, Lock]:
        deadline = time.monotonic() + min(self.timeout_s, PORTS_TIMEOUT_S)
        if not (taken := self._take_ports()):
            say("waiting for a block of ports; MOE_HARNESS_PORTS widens the range")
        while not taken:
            if time.monotonic() > deadline:
                raise InfrastructureError(
                    "no block of ports is free; MOE_HARNESS_PORTS widens the range"
                )
            time.sleep(POLL_INTERVAL_S)
            taken = self._take_ports()
        return taken

    def _take_ports(self) -> tuple[range, Lock] | None:
        for block in port_blocks():
            if lock := try_lock(self.folder / f"ports-{block.start}.lock"):
                if all(map(_is_free, block)):
                    return block, lock
                lock.release()
        return None


def _is_free(port: int) -> bool:
    # On every address and without SO_REUSEADDR: as strict as any of the engine's own binds.
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
