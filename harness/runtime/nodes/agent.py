"""The process that srun starts on each node for the harness.   usage: agent NODE

It leases GPUs and ports there and carries out the requests on its standard input. It clears up
and exits when that input ends, because the harness has finished or died, or when Slurm ends
the step.
"""

import os
import queue
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from harness.core.attempt_folders import (
    FILLER_LOG,
    MEMORY_TRACE,
    SERVER_LOG,
)
from harness.core.errors import HarnessError
from harness.core.secrets import learn_values
from harness.runtime.doctor.gather import gather
from harness.runtime.host.gpus import visible_gpus
from harness.runtime.host.log_follower import LogFollower
from harness.runtime.nodes import messages
from harness.runtime.nodes.address import own_address
from harness.runtime.nodes.local_machine import LocalMachine, occupy
from harness.runtime.nodes.machines import NodeLease
from harness.runtime.watchdog.flight_recorder import FlightRecorder
from harness.runtime.watchdog.job import LocalJob

TICK_S = 0.1
WORK_SAMPLE_S = 1.0


class Agent:
    _job: LocalJob

    def __init__(self, node: str, folder: Path) -> None:
        self._node, self._folder = node, folder
        self._machine: LocalMachine | None = None
        self._held, self._running = ExitStack(), ExitStack()
        self._files = {n: LogFollower(folder / n) for n in (SERVER_LOG, MEMORY_TRACE, FILLER_LOG)}
        self._sending, self._looking = threading.Lock(), threading.Lock()
        self._is_serving = self._is_ending = False
        self._sampled_at = 0.0

    def serve(self) -> None:
        requests = queue.SimpleQueue[messages.Request]()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._end)
        threading.Thread(target=_listen, args=[requests], daemon=True).start()
        # A thread of its own, since a look into /proc can block for long on a busy node.
        with _repeatedly(self._beat), self._held, self._running:
            while True:
                try:
                    reply = messages.Reply(_raw(self._obey(requests.get())))
                except HarnessError as error:
                    reply = messages.Reply(error=str(error), error_class=type(error).__name__)
                self._send(reply)

    def _obey(self, request: messages.Request) -> object:
        match request, self._machine:
            case messages.Occupy(), _:
                return self._occupy(request)
            case messages.Inspect(probe_request), None:
                return [gather(probe_request, self._node)]
            case messages.Inspect(probe_request), LocalMachine() as machine:
                return machine.inspect(probe_request)
            case messages.Start(launcher), LocalMachine() as machine:
                self._running.callback(self._send_output)
                self._job = self._running.enter_context(machine.run([launcher]))
                self._running.enter_context(_repeatedly(self._report))
            case messages.Serve(), _:
                self._is_serving = True
            case messages.IsListening(port), _:
                return self._job.listens_on(port)
            case messages.Locate(), _:
                with self._looking:
                    return self._job.locate()
            case messages.Observe(layout), _:
                with self._looking:
                    return self._job.observe(layout)
            case messages.Examine(layout), _:
                with self._looking:
                    job_snapshot = self._job.examine(layout)
                for dump in FlightRecorder(self._folder).dumps():
                    self._send(messages.Output(dump.name, dump.read_bytes(), is_whole=True))
                return job_snapshot
            case messages.Kill(), _:
                self._job.kill()
            case messages.Stop(), LocalMachine() as machine:
                self._running.close()
                return machine.memory_use
            case messages.Vacate(), LocalMachine() as machine:
                self._held.close()
                return [f"{self._node}: {held}" for held in machine.unreleased]
        return None

    def _occupy(self, request: messages.Occupy) -> NodeLease:
        address, interface = own_address(*request.addresses)
        needs = request.needs
        learn_values(map(os.fsdecode, request.secrets))
        if "GLOO_SOCKET_IFNAME" in os.environ:  # the site has chosen one
            interface = None
        gpus = visible_gpus() if needs.request.gpu_count else []
        machine = self._held.enter_context(occupy(needs, gpus, self._folder, self._say))
        machine.lease = replace(
            machine.lease, node=self._node, address=address, interface=interface
        )
        self._machine = machine
        return machine.lease

    def _report(self) -> None:
        job, now = self._job, time.monotonic()
        with self._looking:
            is_due = now - self._sampled_at > WORK_SAMPLE_S
            if is_due:
                self._sampled_at = now
            saw_work = is_due and job.saw_work(self._is_serving)
            status = messages.NodeStatus(
                now, job.census(), job.exit_codes().get(0), saw_work, job.next_xid()
            )
            self._send_output()  # first, so that an exit never arrives before its output
            self._send(status)

    def _send_output(self) -> None:
        for name, follower in self._files.items():
            while data := follower.new_bytes():
                self._send(messages.Output(name, data))

    def _beat(self) -> None:
        self._send(messages.Heartbeat(self._is_ending))

    def _say(self, text: str) -> None:
        self._send(messages.NodeProgress(text))

    def _send(self, news: messages.News) -> None:
        line = memoryview(messages.as_line(news))
        with self._sending, suppress(OSError):  # nobody listens, and the input will end too
            while line:
                line = line[os.write(1, line) :]

    def _end(self, number: int, frame: object) -> None:
        if not self._is_ending:  # a second signal must not cut the clearing up short
            self._is_ending = True
            sys.exit(0)


def _raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


def _listen(requests: queue.SimpleQueue[messages.Request]) -> None:
    decoder = msgspec.json.Decoder(messages.Request)
    try:
        # Not sys.stdin, whose lock a daemon thread must not hold when Python exits.
        with os.fdopen(os.dup(0), "rb") as lines:
            for line in lines:
                requests.put(decoder.decode(line.removeprefix(messages.MARK)))
    finally:
        _end_agent()


def _end_agent() -> None:
    """The signal goes to the main thread, to interrupt whatever that is waiting for."""
    main_thread = threading.main_thread().ident
    assert main_thread
    signal.pthread_kill(main_thread, signal.SIGTERM)


@contextmanager
def _repeatedly(action: Callable[[], None]) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        try:
            while not stop.wait(TICK_S):
                action()
        finally:
            if not stop.is_set():  # better a lost node than one that nobody watches
                _end_agent()

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="moe-harness-") as scratch:
        Agent(sys.argv[1], Path(scratch)).serve()
