"""The processes that a command which has succeeded leaves running."""

import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from harness.core.progress import ProgressFn
from harness.runtime.host.local import ProcessTree, listening_ports

# A monitor makes progress for ever, so the wait ends after this many stall times.
MAX_WAIT_IN_STALLS = 10
# A server that is left idle will hardly finish by itself.
SERVER_IDLE_S = 30


class Leftovers:
    def __init__(self, tree: ProcessTree, stall_s: float, deadline: float, say: ProgressFn) -> None:
        self._tree, self._stall_s, self._say = tree, stall_s, say
        self._began, self._has_said = time.monotonic(), False
        self._deadline = min(deadline, self._began + MAX_WAIT_IN_STALLS * stall_s)

    def may_finish(self, quiet_s: float) -> bool:
        """Whether to keep waiting. It reports the processes that it waits for or gives up on."""
        if not (left := self._tree.processes()):
            return False
        pids, now = ", ".join(str(process.pid) for process in left), time.monotonic()
        idle_s = min(quiet_s, now - self._began)
        is_idle = idle_s > self._stall_s or (idle_s > SERVER_IDLE_S and _only_serve(left))
        if is_idle or now > self._deadline:
            why = "they make no progress" if is_idle else "they have had their time"
            self._say(f"ending pid {pids}, which the command left running: {why}")
            return False
        if not self._has_said and now - self._began > 1:
            self._has_said = True
            self._say(f"the command has passed; waiting for pid {pids}, which it left running")
        return True


def _only_serve(processes: Sequence[psutil.Process]) -> bool:
    """Whether each is a server, a child of one, or the shell that waits for one."""
    serving = set()
    for server in filter(listening_ports, processes):
        with suppress(psutil.Error):
            serving |= {server, *server.children(recursive=True), *server.parents()}
    return serving.issuperset(processes)
