"""Let a file's threads take turns, so that its launches come in the same order every time."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

# For a thread that blocks in a way that we do not see. Less than the clock allows a blocked step.
MAX_TURN_S = 0.25

_turns: dict[threading.Thread, Any] = {}  # a lock that is held while the thread has its turn


def take_turns() -> None:
    """`start` then returns once the new thread has ended, or has begun to wait."""
    real_start, real_wait = threading.Thread.start, threading.Condition.wait

    def start(thread: threading.Thread) -> None:
        turn = _turns[thread] = threading.Lock()
        turn.acquire()
        real_run = thread.run

        def run() -> None:
            try:
                real_run()
            finally:
                end_turn()

        thread.run = run  # type: ignore[method-assign]
        real_start(thread)
        turn.acquire(timeout=MAX_TURN_S)

    def wait(condition: threading.Condition, timeout: float | None = None) -> bool:
        end_turn()
        return real_wait(condition, timeout)

    def submit(pool: object, work: Callable[..., object], /, *args: Any, **options: Any) -> Any:
        future = Future[object]()
        try:
            future.set_result(work(*args, **options))
        except Exception as error:
            future.set_exception(error)
        return future

    threading.Thread.start = start  # type: ignore[assignment]
    threading.Condition.wait = wait  # type: ignore[assignment]
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign]


def end_turn() -> None:
    if turn := _turns.pop(threading.current_thread(), None):
        turn.release()
