"""The signs that a job is doomed or stuck, looked for several times a second."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from harness.diagnose.scanner import Rules, Scanner
from harness.diagnose.signature import STRENGTH, Signature
from harness.engines.log_lines import READY_LINE
from harness.launch.log_follower import LogFollower
from harness.spec.errors import ServerError
from harness.watchdog.job import Job
from harness.watchdog.progress import shows_progress
from harness.watchdog.roster import Census

# py-spy and other profilers pause a process for a moment.
STOPPED_S = 3.0
# Any command may be a test suite that outlives a server, so it gets time to move on.
COMMAND_PATIENCE_S = 2.0
COMMAND_DEATH_GRACE_S = 5.0
COMMAND_FORGETS_S = 30.0
PROBE_AFTER_S = 10.0


@dataclass(frozen=True)
class Sign:
    kind: Literal["failure", "stopped", "stall", "timeout"]
    note: str | None = None  # for the log, if it does not show this already
    quiet_s: float = 0


class Lookout:
    def __init__(
        self,
        job: Job,
        signatures: Sequence[Signature],
        stall_s: float,
        is_server: bool,
        patience_s: float,
    ) -> None:
        self.stall_s = stall_s
        self.probe: Callable[[], object] | None = None  # returns once the server has done work
        self.quiet_s = 0.0
        self._patience_s, self._memory_s = patience_s, patience_s + COMMAND_FORGETS_S
        self._job, self._is_server, self._rules = job, is_server, Rules(signatures)
        self._logs = [(LogFollower(log), Scanner(self._rules, "")) for log in job.logs]
        self._prober = threading.Thread()
        self._looked_at = self._metered_at = time.monotonic()
        self._fatal_at: float | None = None
        self._has_said_ready = False

    @property
    def _is_serving(self) -> bool:
        """Also before its first token, or errors that we provoke would pass for progress."""
        return self._has_said_ready or bool(self.probe)

    def look(self) -> Sign | None:
        census = self._job.census()
        self._follow_progress()
        if (xid := self._job.next_xid()) and any(
            s.fatal for s in self._rules.findings.matching(xid)
        ):
            return Sign("failure", xid)
        if self._job.lost_nodes() or self._has_failed(census):
            return Sign("failure")
        for member in census.living:
            if member.stopped_at and time.monotonic() - member.stopped_at > STOPPED_S:
                return Sign("stopped", f"stopped: {member} has been stopped for {STOPPED_S:g} s")
        return Sign("stall", quiet_s=self.stall_s) if self.quiet_s > self.stall_s else None

    def _has_failed(self, census: Census) -> bool:
        now = time.monotonic()
        if self._is_server:
            is_dead = any(member.is_vital for member in census.dead)
            return bool(is_dead or self._fatal_at or self._job.exit_codes())
        if self._fatal_at and now - self._fatal_at > self._memory_s:
            self._fatal_at = None
        # A rank may simply have finished. It is a loss if it did not, and its peers live on.
        is_bereft = any(
            (dead.is_vital or dead.exit_code)
            and COMMAND_DEATH_GRACE_S < now - (dead.died_at or now) < self._memory_s
            and any(peer.label and peer.parent_pid == dead.parent_pid for peer in census.living)
            for dead in census.dead
        )
        is_lingering = bool(self._fatal_at or is_bereft) and self.quiet_s > self._patience_s
        return is_lingering or any(self._job.exit_codes().values())

    def _follow_progress(self) -> None:
        now = time.monotonic()
        # Capped, so that time during which we were suspended ourselves does not count.
        self.quiet_s += min(now - self._looked_at, 1)
        self._looked_at = now
        for follower, scanner in self._logs:
            if output := follower.new_bytes():
                known = set(scanner.hits)
                scanner.feed(output, is_live=True)
                new = (hit.signature for hit in scanner.hits if hit not in known)
                if any(signature.fatal and signature.role in STRENGTH for signature in new):
                    self._fatal_at = now
                if shows_progress(output, self._is_serving):
                    self.quiet_s = 0
                self._has_said_ready |= self._is_server and READY_LINE.encode() in output
        if now - self._metered_at > min(1, self.stall_s / 4):
            self._metered_at = now
            if self._job.saw_work(self._is_serving):
                self.quiet_s = 0
        is_due = self.quiet_s > min(PROBE_AFTER_S, self.stall_s / 3)
        if self.probe and is_due and not self._prober.is_alive():
            self._prober = threading.Thread(target=self._ask, args=[self.probe], daemon=True)
            self._prober.start()

    def _ask(self, probe: Callable[[], object]) -> None:
        """An idle server and a hung one are equally quiet, until they are given work."""
        with suppress(ServerError):
            probe()
            self.quiet_s = 0
        time.sleep(0.5)
