"""Wait until the port belongs to this job's server, which has warmed up and generated a token."""

import math
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from harness.core.errors import ServerError
from harness.engines.client import Client
from harness.engines.log_lines import FIRST_PHASE, READY_LINE, later_phase, reports_lost_port
from harness.runtime.host.log_follower import LogFollower
from harness.runtime.watchdog.job import Job

POLL_INTERVAL_S = 0.1
# A start that still advances may take this many times its limit.
MAX_LIMITS = 4


def wait_until_ready(
    job: Job,
    client: Client,
    timeout_s: float,
    on_phase: Callable[[str], None],
    has_failed: Callable[[], object],
    quiet_s: Callable[[], float] = lambda: math.inf,
) -> str | None:
    """Returns a problem that no log would show, or None once it is ready or `has_failed`."""
    began, longest_s = time.monotonic(), MAX_LIMITS * timeout_s
    follower, probe = LogFollower(job.logs[0]), _Probe(client, longest_s)
    host, port = urlsplit(client.url).hostname or "", urlsplit(client.url).port or 80
    taken = f"port {port} is taken by a process that is not this server"
    phase, saw_ready_line = FIRST_PHASE, False
    on_phase(phase)
    try:
        while not (probe.has_token and (saw_ready_line or probe.is_healthy)) and not has_failed():
            time.sleep(POLL_INTERVAL_S)
            for line in follower.new_lines():
                saw_ready_line |= READY_LINE in line
                if reports_lost_port(line, host, port):
                    return taken
                if later := later_phase(line, phase):
                    on_phase(phase := later)
            if not probe.ident and is_listened_on(host, port):
                if job.listens_on(port):
                    probe.start()
                elif is_listened_on(host, port):  # again, since the server may just have died
                    return taken
            limit_s = timeout_s
            if quiet_s() < timeout_s / 2:  # it is still advancing
                limit_s = longest_s
            if time.monotonic() - began > limit_s:
                problem = f"the server was not ready in {limit_s:g} s ({phase})"
                if probe.last_error:
                    problem += f": {probe.last_error}"
                return problem
    finally:
        probe.stop.set()
    return None


class _Probe(threading.Thread):
    """Asks for a token alongside the server's own warm-up, so that both finish together."""

    def __init__(self, client: Client, timeout_s: float) -> None:
        super().__init__(daemon=True)
        self.stop = threading.Event()
        self.has_token = self.is_healthy = False
        self.last_error = ""
        self._client, self._timeout_s = client, timeout_s

    def run(self) -> None:
        while not self.has_token and not self.stop.is_set():
            try:
                self._client.generate_first_token(self._timeout_s)
                self.has_token = True
            except ServerError as error:
                self.last_error = str(error)
                self.stop.wait(0.25)
        # For a server whose log level hides the ready line.
        while not self.is_healthy and not self.stop.wait(0.5):
            with suppress(ServerError):
                self._client.request("/health", timeout=self._timeout_s)
                self.is_healthy = True


def is_listened_on(host: str, port: int) -> bool:
    with socket.socket() as connection:
        connection.settimeout(1)
        return connection.connect_ex((host, port)) == 0
