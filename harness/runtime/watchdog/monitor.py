"""The signs that a job has failed or is stuck, looked for several times a second.

A job ends when a process that it needs has died or stopped, when a server's own code reports its
crash, or when nothing has progressed for the stall time. No other text ends it.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from harness.core.errors import ServerError
from harness.diagnose.signature import EXCUSES, Signature
from harness.engines.log_lines import READY_LINE
from harness.runtime.host.log_follower import LogFollower
from harness.runtime.watchdog.crashes import CrashReports
from harness.runtime.watchdog.job import Job
from harness.runtime.watchdog.movement import Movement
from harness.runtime.watchdog.output import OutputMeter
from harness.runtime.watchdog.roster import Census, Member

# py-spy and other profilers pause a process for a moment.
STOPPED_S = 3.0
# Any command may be a test suite that outlives a server, so it gets time to move on.
COMMAND_PATIENCE_S = 2.0
COMMAND_DEATH_GRACE_S = 5.0
COMMAND_FORGETS_S = 30.0
PROBE_AFTER_S = 10.0
# How often the stacks are read before a quiet job reaches its limit. Each time runs py-spy.
LOOKS_AT_STACKS = 100
MIN_LOOK_INTERVAL_S = 0.2


@dataclass(frozen=True)
class Sign:
    kind: Literal["failure", "stopped", "stall", "timeout"]
    note: str | None = None  # for the log, if it does not show this already
    quiet_s: float = 0


class Monitor:
    def __init__(
        self,
        job: Job,
        signatures: Sequence[Signature],
        stall_s: float,
        is_server: bool,
        patience_s: float,
        note: Callable[[str], object],
    ) -> None:
        self.stall_s = stall_s
        self.probe: Callable[[], object] | None = None  # returns once the server has done work
        self.quiet_s = 0.0
        self.census = Census([], [])  # as last seen
        self.worked_at = 0.0  # its last progress, other than an answer to the probe
        self._patience_s, self._memory_s = patience_s, patience_s + COMMAND_FORGETS_S
        self._job, self._is_server, self._note = job, is_server, note
        self._fatal_signatures = [s for s in signatures if s.fatal and s.role not in EXCUSES]
        self._logs = [
            (LogFollower(log), OutputMeter(), CrashReports(signatures)) for log in job.logs
        ]
        self._prober, self._movement = threading.Thread(), Movement()
        self._looked_at = self._metered_at = self._located_at = time.monotonic()
        self._crashed_at: float | None = None
        self._crashed: set[str] = set()  # the processes of servers that were up then
        self._has_said_ready = False

    @property
    def _is_serving(self) -> bool:
        """Also before its first token, or errors that we provoke would pass for progress."""
        return self._has_said_ready or bool(self.probe)

    def note_progress(self) -> None:
        self.worked_at = time.monotonic()
        self._end_the_quiet()

    def _end_the_quiet(self) -> None:
        self.quiet_s, self._movement = 0, Movement()
        self._located_at = time.monotonic()

    def count_processes_next(self) -> None:
        self._metered_at = 0  # the meter walks the whole tree

    def look(self) -> Sign | None:
        census = self.census = self._job.census()
        self._follow_progress(census)
        if sign := self._certain_sign(census):
            return sign
        limit_s, sign = min(self._signs_if_quiet(census), key=lambda entry: entry[0])
        self._follow_stacks(limit_s)
        has_finished = len(self._job.exit_codes()) == len(self._job.logs)
        if self.quiet_s > limit_s and not has_finished:
            return sign
        return None

    def _certain_sign(self, census: Census) -> Sign | None:
        xid, codes = self._job.next_xid(), self._job.exit_codes()
        if xid and any(signature.search(xid) for signature in self._fatal_signatures):
            if self._is_server:
                return Sign("failure", xid)
            self._note(xid)  # a command need not use that GPU
        if self._job.lost_nodes() or any(codes.values()):
            return Sign("failure")
        if not self._is_server:
            return None
        if codes or self._crashed_at or any(member.is_vital for member in census.dead):
            return Sign("failure")
        stopped = (m for m in _long_stopped(census) if m.is_vital or m.is_command)
        return next(map(_stopped, stopped), None)

    def _signs_if_quiet(self, census: Census) -> Iterator[tuple[float, Sign]]:
        """Each sign, with the time without progress that would confirm it."""
        yield self.stall_s, Sign("stall", quiet_s=self.stall_s)
        for member in filter(census.is_needed, _long_stopped(census)):
            yield self._patience_s, _stopped(member)
        if self._has_a_crashed_server(census) or self._has_lost_a_rank(census):
            yield self._patience_s, Sign("failure")

    def _has_a_crashed_server(self, census: Census) -> bool:
        """A report counts only while its server is up: the command may have ended or quoted it."""
        is_recent = self._crashed_at and time.monotonic() - self._crashed_at < self._memory_s
        return bool(is_recent and self._crashed and self._crashed <= _servers(census))

    def _has_lost_a_rank(self, census: Census) -> bool:
        """A rank may simply have finished. It is a loss if it did not, and its peers live on."""
        now = time.monotonic()
        return any(
            (dead.is_vital or dead.exit_code)
            and COMMAND_DEATH_GRACE_S < now - (dead.died_at or now) < self._memory_s
            and any(peer.label and peer.parent_pid == dead.parent_pid for peer in census.living)
            for dead in census.dead
        )

    def _follow_progress(self, census: Census) -> None:
        now = time.monotonic()
        # Capped, so that time during which we were suspended ourselves does not count.
        self.quiet_s += min(now - self._looked_at, 1)
        self._looked_at = now
        for follower, meter, crashes in self._logs:
            if output := follower.new_bytes():
                if crashes.are_in(output):
                    self._crashed_at, self._crashed = now, _servers(census)
                if meter.shows_progress(output, self._is_serving, self.stall_s):
                    self.note_progress()
                self._has_said_ready |= self._is_server and READY_LINE.encode() in output
        if now - self._metered_at > min(1, self.stall_s / 4):
            self._metered_at = now
            if self._job.saw_work(self._is_serving):
                self.note_progress()
        is_due = self.quiet_s > min(PROBE_AFTER_S, self.stall_s / 3)
        if self.probe and is_due and not self._prober.is_alive():
            self._prober = threading.Thread(target=self._ask, args=[self.probe], daemon=True)
            self._prober.start()

    def _follow_stacks(self, limit_s: float) -> None:
        if self._is_serving:  # its ranks move while idle too, and the probe knows better
            return
        interval_s = max(limit_s / LOOKS_AT_STACKS, MIN_LOOK_INTERVAL_S)
        if time.monotonic() - self._located_at > interval_s:
            if self._movement.has_moved(self._job.locate()):
                self.note_progress()
            self._located_at = time.monotonic()

    def _ask(self, probe: Callable[[], object]) -> None:
        """An idle server and a hung one are equally quiet, until they are given work."""
        with suppress(ServerError):
            probe()
            self._end_the_quiet()
        time.sleep(0.5)


def _long_stopped(census: Census) -> list[Member]:
    now = time.monotonic()
    return [m for m in census.living if m.stopped_at and now - m.stopped_at > STOPPED_S]


def _stopped(member: Member) -> Sign:
    return Sign("stopped", f"stopped: {member} has been stopped for {STOPPED_S:g} s")


def _servers(census: Census) -> set[str]:
    """The processes that could have reported a crash: SGLang's, and any ranks."""
    return {f"{m.node} {m.pid}" for m in census.living if m.is_vital or m.is_launcher or m.label}
