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
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from harness.core.errors import HarnessError
from harness.core.secrets import learn_values
from harness.runtime.doctor.gather import gather
from harness.runtime.host.gpus import visible_gpus
from harness.runtime.nodes import messages
from harness.runtime.nodes.address import own_address
from harness.runtime.nodes.agent_job import AgentJob
from harness.runtime.nodes.local_machine import LocalMachine, occupy
from harness.runtime.nodes.machines import NodeLease, ProcessSpec

TICK_S = 0.1


class Agent:
    def __init__(self, node: str, folder: Path) -> None:
        self._node, self._folder = node, folder
        self._machine: LocalMachine | None = None
        self._jobs: dict[str, AgentJob] = {}
        self._held, self._running = ExitStack(), ExitStack()
        self._sending = threading.Lock()
        self._is_ending = False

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
            case messages.Inspect(probe_request, NodeLease() as lease), LocalMachine() as machine:
                return machine.share([lease], self._folder).inspect(probe_request)
            case messages.Inspect(probe_request), _:
                return [gather(probe_request, self._node)]
            case messages.Start(name, lease, launcher), LocalMachine() as machine:
                self._start(name, machine.share([lease], self._folder / name), launcher)
            case messages.JobRequest(name), _ if name in self._jobs:
                return self._jobs[name].obey(request)
            case messages.Stop(), _:  # of a job that could not start
                return []
            case messages.Vacate(), LocalMachine() as machine:
                self._held.close()
                return [f"{self._node}: {held}" for held in machine.unreleased]
        return None

    def _start(self, name: str, machine: LocalMachine, launcher: ProcessSpec) -> None:
        machine.folder.mkdir()
        running = self._running.enter_context(ExitStack())
        job = self._jobs[name] = AgentJob(name, machine, launcher, running, self._send)
        running.enter_context(_repeatedly(job.report))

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
