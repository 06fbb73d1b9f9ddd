"""The driver's error events."""

from collections.abc import Sequence
from contextlib import suppress

import pynvml

from harness.runtime.host.gpus import Gpu


class XidEvents:
    """Silent where NVML has no events, as in some containers."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._events = None
        if not gpus:
            return
        with suppress(pynvml.NVMLError):
            self._events = pynvml.nvmlEventSetCreate()
            for gpu in gpus:
                kind = pynvml.nvmlEventTypeXidCriticalError
                pynvml.nvmlDeviceRegisterEvents(gpu.handle(), kind, self._events)

    def poll(self) -> str | None:
        """The next event, worded as the kernel's log words it."""
        with suppress(pynvml.NVMLError):  # a timeout, most of the time
            if self._events:
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
                return f"Xid (GPU {pynvml.nvmlDeviceGetIndex(event.device)}): {event.eventData},"
        return None

    def close(self) -> None:
        events, self._events = self._events, None
        with suppress(pynvml.NVMLError):
            if events:
                pynvml.nvmlEventSetFree(events)
