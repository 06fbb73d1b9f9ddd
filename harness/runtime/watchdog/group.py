"""What the watchdogs of jobs that need each other share. A job by itself has a group of one."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from harness.runtime.watchdog.failure_analysis import Verdict
from harness.runtime.watchdog.job import Job
from harness.runtime.watchdog.monitor import Sign


@dataclass(eq=False)
class WatchedJob:
    job: Job
    role: str | None
    looked_at: float = 0  # when the last finished look began


@dataclass
class WatchdogGroup:
    """The first sign of trouble is the only one: what the other jobs do next follows from it."""

    members: list[WatchedJob] = field(default_factory=list)
    trouble: tuple[WatchedJob, Sign] | None = None
    verdict: Verdict | None = None
    on_verdict: Callable[[], None] | None = None  # called from a watchdog's thread
    decided: threading.Event = field(default_factory=threading.Event)
    stop: threading.Event = field(default_factory=threading.Event)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def has_looked_since(self, moment: float) -> bool:
        return self.stop.is_set() or all(member.looked_at > moment for member in self.members)

    def note_trouble(self, member: WatchedJob, sign: Sign) -> None:
        with self._lock:
            self.trouble = self.trouble or (member, sign)

    def decide(self, verdict: Verdict) -> None:
        assert self.trouble
        verdict.diagnosis.role = self.trouble[0].role
        self.verdict = self.verdict or verdict
        self.decided.set()
        if notify := self.on_verdict:
            notify()

    def kill(self) -> None:
        for member in self.members:
            member.job.kill()

    def terminate(self) -> None:
        """Stop watching, and have healthy jobs end side by side."""
        self.on_verdict = None
        self.stop.set()
        if not self.trouble:  # else they are being examined, and will be killed
            for member in self.members:
                member.job.terminate()
