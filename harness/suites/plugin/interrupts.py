"""Make a cancelled job clean up as it does after Ctrl-C, in xdist's workers too."""

import os
import signal
import threading
import time
from contextlib import suppress
from typing import Any

from harness.suites.plugin.context import Context
from harness.suites.plugin.xdist_channel import Cancellation


class Cancelled(KeyboardInterrupt):
    """Under this name pytest reports it in one line, without a pointer into our code."""

    __module__ = "builtins"


class Interrupts:
    def __init__(self, context: Context) -> None:
        self.received: signal.Signals | None = None
        self._context = context
        self._previous: dict[signal.Signals, Any] = {}

    def install(self) -> None:
        if self._previous or threading.current_thread() is not threading.main_thread():
            return
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup
            numbers += [signal.SIGHUP]
        self._previous = {number: signal.signal(number, self._interrupt) for number in numbers}
        if self._context.is_worker:
            threading.Thread(
                target=self._watch_controller, args=[os.getppid()], daemon=True
            ).start()

    def pytest_keyboard_interrupt(self) -> None:
        if self.received and self._context.config.pluginmanager.has_plugin("dsession"):
            with suppress(OSError):
                self._context.channel.post(Cancellation())

    def pytest_unconfigure(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _interrupt(self, number: int, frame: object) -> None:
        # A worker hears of one Ctrl-C twice: from the terminal, and from the controller.
        if self.received and self._context.is_worker:
            return
        self.received = signal.Signals(number)
        if self._context.option.moe_registered_only:
            raise Cancelled(self.received.name)
        raise KeyboardInterrupt(self.received.name)

    def _watch_controller(self, controller: int) -> None:
        """Left to xdist, a worker would go on serving for up to 15 s after its controller."""
        while os.getppid() == controller:
            if not self.received and self._context.channel.read(Cancellation):
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)
