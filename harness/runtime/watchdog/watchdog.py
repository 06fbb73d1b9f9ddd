import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from harness.core.records import Diagnosis
from harness.diagnose.ranks import RankLayout
from harness.diagnose.signature import Signature
from harness.runtime.watchdog.failure_analysis import FailureAnalysis, Verdict
from harness.runtime.watchdog.job import Job
from harness.runtime.watchdog.monitor import COMMAND_PATIENCE_S, Monitor, Sign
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
    """

    def __init__(
        self,
        job: Job,
        folder: Path,
        signatures: Sequence[Signature],
        stall_s: float,
        server_layout: RankLayout | None = None,
        patience_s: float = COMMAND_PATIENCE_S,
    ) -> None:
        self.verdict: Verdict | None = None
        self.on_verdict: Callable[[], None] | None = None  # called from the watchdog's thread
        self.kills_on_verdict = True  # else its owner ends the job
        self._job, self._layout = job, server_layout or RankLayout()
        self._analysis = FailureAnalysis(job, folder, signatures, server_layout)
        is_server = server_layout is not None
        self._monitor = Monitor(
            job, signatures, stall_s, is_server, patience_s, self._analysis.note
        )
        self._sign: Sign | None = None
        self._looked_at = 0.0  # when the last finished look began
        self._stop, self._decided = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.on_verdict = None  # it must not break into the clearing up
        self._stop.set()
        self._thread.join(ANALYSIS_TIMEOUT_S if self.verdict else 2)

    @property
    def quiet_s(self) -> float:
        return self._monitor.quiet_s

    @property
    def worked_at(self) -> float:
        return self._monitor.worked_at

    def note_progress(self) -> None:
        """For work that is done for the job outside its own processes."""
        self._monitor.note_progress()

    def start_serving(self, stall_s: float, probe: Callable[[], object]) -> None:
        self._monitor.quiet_s, self._monitor.stall_s, self._monitor.probe = 0, stall_s, probe
        # A rank that died before it was counted would show only as a stall.
        self._monitor.count_processes_next()
        asked_at = time.monotonic()
        self._await_sign(LOOK_TIMEOUT_S, lambda: self._has_looked_since(asked_at))

    def report(self, note: str, is_hang: bool = False) -> Verdict | None:
        """Give the verdict on trouble that the caller has seen."""
        self._sign = self._sign or Sign("timeout" if is_hang else "failure", note)
        return self.await_verdict()

    def await_verdict(self, patience_s: float = 0) -> Verdict | None:
        """The verdict, if trouble is known already or shows within `patience_s`."""
        if patience_s:
            asked_at = time.monotonic()
            self._await_sign(patience_s, lambda: False)
            # On a busy machine that time may pass before the watchdog has looked even once.
            self._await_sign(LOOK_TIMEOUT_S, lambda: self._has_looked_since(asked_at))
        if self._sign and not self._decided.wait(ANALYSIS_TIMEOUT_S):
            self._job.kill()
            trouble = self._sign.note or self._sign.kind
            summary = f"{trouble}; the job could not be examined in {ANALYSIS_TIMEOUT_S:g} s"
            self._decide(Verdict(Diagnosis(category="unknown", summary=summary)))
        return self.verdict

    def _has_looked_since(self, moment: float) -> bool:
        return self._looked_at > moment or self._stop.is_set()

    def _await_sign(self, timeout_s: float, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + timeout_s
        while not self._sign and not is_done() and time.monotonic() < deadline:
            time.sleep(TICK_S)

    def _run(self) -> None:
        try:
            while not self._sign and not self._stop.wait(TICK_S):
                began = time.monotonic()
                sign = self._monitor.look()
                if self._stop.is_set():  # it may have seen our own teardown
                    break
                if sign and sign.kind == "stall" and self._is_only_slow():
                    self._monitor.note_progress()
                else:
                    self._sign = self._sign or sign
                self._looked_at = began
            if self._sign:
                time.sleep(SETTLE_S)
                self._decide(self._analysis.analyse(self._sign))
                self._analysis.complete()
        except Exception as error:  # nobody else would notice a death, so fail rather than hang
            self._sign = self._sign or Sign("failure")
            self._decide(Verdict(Diagnosis(category="unknown", summary=f"watchdog: {error!r}")))
        finally:
            if self.verdict and self.kills_on_verdict:
                self._job.kill()
                self._remind()

    def _remind(self) -> None:
        """Notify again: a caller that still listens after the verdict is still blocked."""
        listener, since = None, time.monotonic()
        while not self._stop.wait(TICK_S):
            if (notify := self.on_verdict) is not listener:
                listener, since = notify, time.monotonic()
            elif notify and time.monotonic() - since > REMINDER_S:
                since = time.monotonic()
                notify()

    def _is_only_slow(self) -> bool:
        before = self._job.observe(self._layout)
        time.sleep(SETTLE_S)
        return is_slow_work(before, self._job.observe(self._layout))

    def _decide(self, verdict: Verdict) -> None:
        self.verdict = self.verdict or verdict
        self._decided.set()
        if notify := self.on_verdict:
            notify()
