"""One job that an agent runs on its node, and reports on."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from harness.core.attempt_folders import FILLER_LOG, MEMORY_TRACE, SERVER_LOG
from harness.runtime.host.log_follower import LogFollower
from harness.runtime.nodes import messages
from harness.runtime.nodes.local_machine import LocalMachine
from harness.runtime.nodes.machines import ProcessSpec
from harness.runtime.watchdog.flight_recorder import FlightRecorder

WORK_SAMPLE_S = 1.0


class AgentJob:
    def __init__(
        self,
        name: str,
        machine: LocalMachine,
        launcher: ProcessSpec,
        running: ExitStack,
        send: Callable[[messages.News], None],
    ) -> None:
        """Starts the launcher. Closing `running` ends it."""
        self._name, self._machine, self._running, self._send = name, machine, running, send
        names = (SERVER_LOG, MEMORY_TRACE, FILLER_LOG)
        self._files = {name: LogFollower(machine.folder / name) for name in names}
        self._looking = threading.Lock()
        self._is_serving, self._sampled_at = False, 0.0
        running.callback(self._send_output)
        self._job = running.enter_context(machine.run([launcher]))

    def obey(self, request: messages.Request) -> object:
        match request:
            case messages.Serve():
                self._is_serving = True
            case messages.IsListening(port=port):
                return self._job.listens_on(port)
            case messages.Locate():
                with self._looking:
                    return self._job.locate()
            case messages.Observe(layout=layout):
                with self._looking:
                    return self._job.observe(layout)
            case messages.Examine(layout=layout):
                with self._looking:
                    job_snapshot = self._job.examine(layout)
                for dump in FlightRecorder(self._machine.folder).dumps():
                    content = dump.read_bytes()
                    self._send(messages.Output(self._name, dump.name, content, is_whole=True))
                return job_snapshot
            case messages.Terminate():
                self._job.terminate()
            case messages.Kill():
                self._job.kill()
            case messages.Stop():
                self._running.close()
                return self._machine.memory_use
        return None

    def report(self) -> None:
        job, now = self._job, time.monotonic()
        with self._looking:
            is_due = now - self._sampled_at > WORK_SAMPLE_S
            if is_due:
                self._sampled_at = now
            saw_work = is_due and job.saw_work(self._is_serving)
            status = messages.JobStatus(
                self._name, now, job.census(), job.exit_codes().get(0), saw_work, job.next_xid()
            )
            self._send_output()  # first, so that an exit never arrives before its output
            self._send(status)

    def _send_output(self) -> None:
        for name, follower in self._files.items():
            while data := follower.new_bytes():
                self._send(messages.Output(self._name, name, data))
