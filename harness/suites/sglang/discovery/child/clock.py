"""Time for a file under discovery: a sleep costs nothing, and a step that hangs is ended."""

import signal
import threading
import time
from collections.abc import Callable

from harness.suites.sglang.discovery.child.threads import end_turn

TICK_S = 0.05
# In CPU time, so that a busy machine finds the same launches as an idle one.
STEP_CPU_S = 0.75
MODULE_CPU_S = 15
# A step that used less CPU than this in so many ticks waits for something that will never come.
BLOCKED_TICKS, BLOCKED_CPU_S = 8, 0.004


class TooSlow(KeyboardInterrupt):
    """No `except Exception` of the file's swallows it."""


class Clock:
    def __init__(self) -> None:
        self._slept_s, self._real_sleep = 0.0, time.sleep
        self._cpu_deadline = float("inf")
        self._cpu_at_ticks: list[float] = []
        self.ended_steps = 0

    def install(self) -> None:
        time.sleep = self._sleep  # type: ignore[assignment]
        for name in ("time", "monotonic", "perf_counter"):
            setattr(time, name, self._ahead(getattr(time, name)))
        signal.signal(signal.SIGALRM, self._tick)

    def start_step(self, cpu_s: float) -> None:
        self._cpu_deadline, self._cpu_at_ticks = time.thread_time() + cpu_s, []
        signal.setitimer(signal.ITIMER_REAL, TICK_S, TICK_S)

    def stop(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _sleep(self, seconds: float) -> None:
        if threading.current_thread() is threading.main_thread():
            self._slept_s += float(seconds)
        else:
            end_turn()
            self._real_sleep(0.01)

    def _ahead(self, real: Callable[[], float]) -> Callable[[], float]:
        return lambda: real() + self._slept_s

    def _tick(self, number: int, frame: object) -> None:
        ticks = self._cpu_at_ticks
        ticks.append(now := time.thread_time())
        is_blocked = len(ticks) > BLOCKED_TICKS and now - ticks[-BLOCKED_TICKS] < BLOCKED_CPU_S
        if is_blocked or now > self._cpu_deadline:
            self.ended_steps += 1
            self.start_step(STEP_CPU_S)  # for its `finally` blocks
            raise TooSlow("it did not end without a real server")
