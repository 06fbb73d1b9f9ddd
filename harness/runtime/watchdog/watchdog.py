import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from harness.core.records import Diagnosis
from harness.diagnose.ranks import RankLayout
from harness.diagnose.signature import Signature
from harness.runtime.watchdog.failure_analysis import FailureAnalysis, Verdict
from harness.runtime.watchdog.group import WatchdogGroup, WatchedJob
from harness.runtime.watchdog.job import Job
from harness.runtime.watchdog.monitor import COMMAND_PATIENCE_S, Monitor, Sign
from harness.runtime.watchdog.progress import is_compiler
from harness.runtime.watchdog.suspects import is_slow_work

TICK_S = 0.05
# For the rest of a traceback, and for other ranks' reactions, to reach the logs.
SETTLE_S = 0.25
ANALYSIS_TIMEOUT_S = 60
REMINDER_S = 5
# A wedged driver can block a read of NVML or /proc, and with it the watchdog's thread.
LOOK_TIMEOUT_S = 10


class Watchdog:
    """Watches a job from a thread. On trouble it gives a verdict, takes a snapshot and kills it.

    For a server, a crash or a lost process is the end. Any other command may move on.
    The watchdogs of a `group` all give the same verdict, which ends all of their jobs.
    """

    def __init__(
        self,
        job: Job,
        folder: Path,
        signatures: Sequence[Signature],
        stall_s: float,
        server_layout: RankLayout | None = None,
        patience_s: float = COMMAND_PATIENCE_S,
        group: WatchdogGroup | None = None,
        role: str | None = None,
    ) -> None:
        self.kills_on_verdict = True  # else its owner ends the job
        self._job, self._layout = job, server_layout or RankLayout()
        self._analysis = FailureAnalysis(job, folder, signatures, server_layout)
        is_server = server_layout is not None
        self._monitor = Monitor(
            job, signatures, stall_s, is_server, patience_s, self._analysis.note
        )
        self._group, self._member = group or WatchdogGroup(), WatchedJob(job, role)
        self._group.members.append(self._member)
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.on_verdict = None  # it must not break into the clearing up
        self._group.stop.set()
        self._thread.join(ANALYSIS_TIMEOUT_S if self.verdict else 2)

    @property
    def verdict(self) -> Verdict | None:
        return self._group.verdict

    @property
    def on_verdict(self) -> Callable[[], None] | None:
        """Is called from a watchdog's thread."""
        return self._group.on_verdict

    @on_verdict.setter
    def on_verdict(self, notify: Callable[[], None] | None) -> None:
        self._group.on_verdict = notify

    @property
    def quiet_s(self) -> float:
        return self._monitor.quiet_s

    @property
    def worked_at(self) -> float:
        return self._monitor.worked_at

    @property
    def is_serving(self) -> bool:
        return self._monitor.probe is not None

    @property
    def has_finished(self) -> bool:
        """The job has failed, or its owner is ending it."""
        return bool(self._group.trouble) or self._group.stop.is_set()

    @property
    def sees_a_compiler(self) -> bool:
        return any(map(is_compiler, self._monitor.census.living))

    def note_progress(self) -> None:
        """For work that is done for the job outside its own processes."""
        self._monitor.note_progress()

    def start_serving(self, stall_s: float, probe: Callable[[], object]) -> None:
        self._monitor.quiet_s, self._monitor.stall_s, self._monitor.probe = 0, stall_s, probe
        # A rank that died before it was counted would show only as a stall.
        self._monitor.count_processes_next()
        self._await_look_since(time.monotonic())

    def report(self, note: str, is_hang: bool = False) -> Verdict | None:
        """Give the verdict on trouble that the caller has seen."""
        self._group.note_trouble(self._member, Sign("timeout" if is_hang else "failure", note))
        return self.await_verdict()

    def await_verdict(self, patience_s: float = 0) -> Verdict | None:
        """The verdict, if trouble is known already or shows within `patience_s`."""
        group = self._group
        if patience_s:
            asked_at = time.monotonic()
            self._await_trouble(patience_s, lambda: False)
            # On a busy machine that time may pass before the watchdog has looked even once.
            self._await_look_since(asked_at)
        if group.trouble and not group.decided.wait(ANALYSIS_TIMEOUT_S):
            group.kill()
            _, sign = group.trouble
            trouble = sign.note or sign.kind
            summary = f"{trouble}; the job could not be examined in {ANALYSIS_TIMEOUT_S:g} s"
            group.decide(Verdict(Diagnosis(category="unknown", summary=summary)))
        return self.verdict

    def _await_look_since(self, moment: float) -> None:
        self._await_trouble(LOOK_TIMEOUT_S, lambda: self._group.has_looked_since(moment))

    def _await_trouble(self, timeout_s: float, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + timeout_s
        while not self._group.trouble and not is_done() and time.monotonic() < deadline:
            time.sleep(TICK_S)

    @property
    def _own_sign(self) -> Sign | None:
        if (trouble := self._group.trouble) and trouble[0] is self._member:
            return trouble[1]
        return None

    def _run(self) -> None:
        group = self._group
        try:
            while not group.trouble and not group.stop.wait(TICK_S):
                self._look()
            if sign := self._own_sign:
                time.sleep(SETTLE_S)
                group.decide(self._analysis.analyse(sign))
                self._analysis.complete()
        except Exception as error:  # nobody else would notice a death, so fail rather than hang
            group.note_trouble(self._member, Sign("failure"))
            if self._own_sign:
                group.decide(Verdict(Diagnosis(category="unknown", summary=f"watchdog: {error!r}")))
        finally:
            if self._own_sign and self.kills_on_verdict:
                group.kill()
                self._remind()

    def _look(self) -> None:
        began = time.monotonic()
        sign = self._monitor.look()
        if self._group.stop.is_set():  # it may have seen our own teardown
            return
        if sign and sign.kind == "stall" and self._is_only_slow():
            self.note_progress()
        elif sign:
            self._group.note_trouble(self._member, sign)
        self._member.looked_at = began

    def _remind(self) -> None:
        """Notify again: a caller that still listens after the verdict is still blocked."""
        listener, since = None, time.monotonic()
        while not self._group.stop.wait(TICK_S):
            if (notify := self.on_verdict) is not listener:
                listener, since = notify, time.monotonic()
            elif notify and time.monotonic() - since > REMINDER_S:
                since = time.monotonic()
                notify()

    def _is_only_slow(self) -> bool:
        before = self._job.observe(self._layout)
        time.sleep(SETTLE_S)
        return is_slow_work(before, self._job.observe(self._layout))
