"""Wait until the port belongs to this job's server, which has warmed up and generated a token."""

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

# A start that still advances may take this many times its limit.
MAX_LIMITS = 4


class PassiveClient(Client):
    """For a server that must not be asked for a token, and is ready once it is healthy."""

    def prove_ready(self, timeout: float) -> None:
        self.request("/health", timeout=timeout)


class Readiness:
    """One server's start. It never blocks, so that several can be followed side by side."""

    def __init__(
        self, job: Job, client: Client, timeout_s: float, on_phase: Callable[[str], None]
    ) -> None:
        self._job, self._timeout_s, self._on_phase = job, timeout_s, on_phase
        self._follower = LogFollower(job.logs[0])
        self._probe = _Probe(client, MAX_LIMITS * timeout_s)
        address = urlsplit(client.url)
        self._host, self._port = address.hostname or "", address.port or 80
        self._began, self._phase, self._saw_ready_line = time.monotonic(), FIRST_PHASE, False
        on_phase(FIRST_PHASE)

    @property
    def is_ready(self) -> bool:
        return self._probe.has_token and (self._saw_ready_line or self._probe.is_healthy)

    def look(self, quiet_s: float) -> str | None:
        """Returns a problem that no log would show."""
        if self._has_lost_its_port():
            return f"port {self._port} is taken by a process that is not this server"
        limit_s = self._timeout_s
        if quiet_s < self._timeout_s / 2:  # it is still advancing
            limit_s *= MAX_LIMITS
        if time.monotonic() - self._began <= limit_s:
            return None
        problem = f"the server was not ready in {limit_s:g} s ({self._phase})"
        if self._probe.last_error:
            problem += f": {self._probe.last_error}"
        return problem

    def close(self) -> None:
        self._probe.stop.set()

    def _has_lost_its_port(self) -> bool:
        """Reads the log on the way, and starts the probe once the port is the server's."""
        host, port = self._host, self._port
        for line in self._follower.new_lines():
            self._saw_ready_line |= READY_LINE in line
            if reports_lost_port(line, host, port):
                return True
            if later := later_phase(line, self._phase):
                self._phase = later
                self._on_phase(later)
        if self._probe.ident or not is_listened_on(host, port):
            return False
        if not self._job.listens_on(port):
            return is_listened_on(host, port)  # again, since the server may just have died
        self._probe.start()
        return False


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
                self._client.prove_ready(self._timeout_s)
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
