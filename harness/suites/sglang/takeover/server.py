"""One server that the harness runs for a test, in a thread of its own."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from harness.core.attempt_folders import SERVER_LOG
from harness.core.errors import HarnessError, InfrastructureError
from harness.core.progress import ProgressFn
from harness.core.records import Diagnosis
from harness.runtime.host.log_follower import LogFollower
from harness.runtime.host.signals import Pidfd, signal_if
from harness.runtime.watchdog.job import LocalJob
from harness.serving.evidence import Evidence
from harness.serving.failure import fail_attempt
from harness.serving.given_command import GivenCommand, GivenServer
from harness.serving.live_server import DEATH_NOTICE_S
from harness.suites.sglang.takeover.reuse import is_same_command, stamps_of_inputs

TICK_S = 0.05
# No test provokes these through a request, so without a signal of its own they are faults.
_NEVER_PROVOKED = (
    *("rank-died", "gpu-oom", "host-oom", "gpu-hardware", "illegal-memory-access"),
    *("collective-timeout", "ep-timeout"),
)
_STOPPED_PROCESS = "watchdog-stopped"


class _Cancelled(BaseException):
    """The test no longer wants a server that is still starting."""


class TakenServer:
    def __init__(
        self,
        given: GivenCommand,
        evidence: Evidence,
        start: Callable[[], AbstractContextManager[GivenServer]],
        say: ProgressFn,
    ) -> None:
        self.given, self.evidence = given, evidence
        self.log = LogFollower(evidence.folder / SERVER_LOG)
        self.inputs = stamps_of_inputs(given)
        self.pid: int | None = None
        self.exit_code = -signal.SIGKILL.value  # unless it ends by itself
        self.ended_at: float | None = None
        self.host_error: InfrastructureError | None = None
        self.is_ready = False
        self.is_released = False  # the test is done with it
        self.is_known_dead = False  # the test has been told its exit code
        self.was_signalled = False  # the test has sent a signal to one of its processes
        self.is_excused = False  # the test is ending it or its peers, so later trouble is no fault
        self._start, self._say, self._live = start, say, list[GivenServer]()
        self._must_stop, self._must_kill = threading.Event(), False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def has_ended(self) -> bool:
        return self.ended_at is not None

    @property
    def failure(self) -> Diagnosis | None:
        return self.evidence.attempt.diagnosis

    @property
    def has_certain_fault(self) -> bool:
        """Whether it has failed in service in a way that its test cannot have meant."""
        if not (failure := self.failure) or not self.is_ready or self.was_signalled:
            return False
        return failure.category in _NEVER_PROVOKED or failure.signature == _STOPPED_PROCESS

    @property
    def worked_at(self) -> float:
        """A start has its own watchdog and limit, and so counts as work."""
        if self.has_ended:
            return 0
        if not self.is_ready or self._must_stop.is_set():
            return time.monotonic()
        return self._live[0].running.watchdog.worked_at

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition() and not self.has_ended:
            time.sleep(TICK_S)

    def owns(self, pid: int) -> bool:
        return any(each.pid == pid for job in self._jobs() for each in job.tree.processes())

    def look_once_more(self) -> None:
        """A death shows a moment after the request that it broke."""
        is_serving = self.is_ready and not self.has_ended and not self.is_excused
        if is_serving and self._live[0].running.watchdog.await_verdict(DEATH_NOTICE_S):
            self.wait_until(lambda: self.failure or self.is_excused)

    def is_started_by(self, given: GivenCommand) -> bool:
        """Whether that command would start the very same server."""
        return is_same_command(self.given, given) and self.inputs == stamps_of_inputs(given)

    def flush_cache(self) -> bool:
        try:
            self._live[0].client.request("/flush_cache", {}, timeout=60)
        except HarnessError:
            return False
        return True

    def send_signal(self, number: int) -> None:
        if self.pid and not self.has_ended:
            signal_if(Pidfd.is_our_descendant, self.pid, number)

    def stop(self, at_once: bool = False) -> None:
        """Does not wait."""
        self._must_kill |= at_once
        self._must_stop.set()
        if at_once:
            for job in self._jobs():
                job.kill()

    def join(self) -> None:
        self._thread.join()

    def _jobs(self) -> list[LocalJob]:
        jobs = (server.running.job for server in self._live)
        return [job for job in jobs if isinstance(job, LocalJob) and not self.has_ended]

    def _run(self) -> None:
        try:
            with self._start() as server:
                self._live.append(server)
                self._serve(server)
        except InfrastructureError as error:
            self.host_error = error
        except (HarnessError, _Cancelled):
            pass  # its evidence has the failure
        finally:
            self.ended_at = time.monotonic()

    def _serve(self, server: GivenServer) -> None:
        (job,), watchdog = self._jobs(), server.running.watchdog

        while not (job.exit_codes() or job.tree.command_pids or self._must_stop.is_set()):
            time.sleep(TICK_S)
        self.pid = min(job.tree.command_pids, default=None)

        def on_tick() -> None:
            if self._must_stop.is_set() or (self.is_excused and watchdog.verdict):
                raise _Cancelled

        try:
            server.wait_until_ready(self._say, on_tick)
        finally:
            self.exit_code = job.exit_codes().get(0, self.exit_code)
        self.is_ready = True
        is_over = False
        while not is_over:
            is_over = self._must_stop.wait(TICK_S)
            if codes := job.exit_codes():
                self.exit_code, is_over = codes[0], True
            if self.is_excused or self._must_kill or self.failure:
                continue
            verdict = watchdog.await_verdict(DEATH_NOTICE_S if codes else 0)
            if verdict and not self.is_excused:
                fail_attempt(self.evidence, verdict)
        if self.failure or self._must_kill:  # a broken server would only use up its grace period
            job.kill()
