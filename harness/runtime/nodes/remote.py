"""The harness's connection to the agent on one node."""

import os
import select
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from harness.core.errors import GpuBusyError, HostUnusableError, InfrastructureError, NodeLostError
from harness.core.outputs import write_output, write_text
from harness.core.progress import ProgressFn
from harness.core.secrets import hide
from harness.runtime.host.capped_log import append_to_log
from harness.runtime.host.local import GRACE_S, KILL_TIMEOUT_S
from harness.runtime.host.signals import ChildProcess
from harness.runtime.nodes import messages
from harness.runtime.nodes.machines import file_of_node
from harness.runtime.watchdog.roster import Census

T = TypeVar("T")

# A prolog, or a container's first pull, comes before the agent's first message.
FIRST_WORD_TIMEOUT_S = 900
TICK_S = 0.5
SRUN_EXIT_S = 5

_ERRORS = {kind.__name__: kind for kind in (GpuBusyError, HostUnusableError)}
_open: set["RemoteNode"] = set()


@dataclass
class RemoteJob:
    """The latest news of one node's part of a job, whose files are copied into `folder`."""

    folder: Path
    index: int  # of the node among the job's
    census: Census = field(default_factory=lambda: Census([], []))
    exit_code: int | None = None
    worked_at: float = 0
    xids: deque[str] = field(default_factory=deque)

    def take_output(self, output: messages.Output) -> None:
        name = Path(output.name).name
        with suppress(OSError):
            if output.is_whole:
                write_output(self.folder / name, output.data)
            else:
                append_to_log(self.folder / file_of_node(name, self.index), output.data)

    def take_status(self, status: messages.JobStatus, now: float) -> None:
        for member in (*status.census.living, *status.census.dead):
            member.shift_clock(now - status.clock)
        self.census, self.exit_code = status.census, status.exit_code
        if status.saw_work:
            self.worked_at = now
        if status.xid:
            self.xids.append(status.xid)


class RemoteNode:
    """Sends requests to the agent, and passes its news on to the jobs that it is about."""

    def __init__(
        self,
        name: str,
        index: int,
        start: Callable[[Path], subprocess.Popen[bytes]],
        folder: Path,
        timeout_s: float,
        say: ProgressFn,
    ) -> None:
        self.name, self._start, self._timeout_s, self._say = name, start, timeout_s, say
        self._errors = folder / file_of_node("srun.log", index)
        self.loss: str | None = None  # its name, and how it was lost
        self.heard_at = 0.0
        self.jobs: dict[str, RemoteJob] = {}
        self._asked, self._asking = deque[Future[messages.Reply]](), threading.Lock()

    def __enter__(self) -> Self:
        srun = self._start(self._errors)
        assert srun.stdin
        assert srun.stdout
        self._srun, self._requests, self._news = ChildProcess(srun), srun.stdin, srun.stdout
        _open.add(self)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        return self

    def __exit__(self, *exception: object) -> None:
        _open.discard(self)
        self.hang_up()
        # An agent that still sends messages is clearing up, and its srun ends with it.
        if self.heard_at:
            self._reader.join(GRACE_S + KILL_TIMEOUT_S)
        for number in (signal.SIGTERM, signal.SIGKILL):  # srun then ends the step
            self._srun.send(number)
            self._srun.wait(SRUN_EXIT_S)
        self._srun.release()
        self._reader.join(2 * TICK_S)
        self._news.close()
        with suppress(OSError):
            if text := self._read_errors():
                write_text(self._errors, text)
            else:
                self._errors.unlink()

    def hang_up(self) -> None:
        with suppress(OSError):
            self._requests.close()

    def ask(self, request: messages.Request, shape: type[T]) -> Callable[[], T]:
        """Returns at once, with a function that waits for the answer."""
        future = Future[messages.Reply]()
        with self._asking:
            self._asked.append(future)
            with suppress(OSError, ValueError):  # the reader will see the end too
                self._requests.write(messages.as_line(request))
        if self.loss:
            self._lose("")

        def answer() -> T:
            reply = future.result()
            if reply.error:
                kind = _ERRORS.get(reply.error_class, InfrastructureError)
                raise kind(f"{self.name}: {reply.error}")
            return msgspec.json.decode(reply.value, type=shape)

        return answer

    def _read(self) -> None:
        decoder = msgspec.json.Decoder(messages.News)
        try:
            for line in self._lines():
                if text := line.partition(messages.MARK)[2]:
                    self._take(decoder.decode(text))
            self._lose(self._last_error() or "its agent has ended")
        except Exception as error:  # whoever waits for an answer must hear of it
            self._lose(str(error))

    def _lines(self) -> Iterator[bytes]:
        pending, silent_s = bytearray(), 0.0
        while True:
            # Counted in ticks, so that time during which we were suspended is left out.
            if not select.select([self._news], [], [], TICK_S)[0]:
                silent_s += TICK_S
                limit = self._timeout_s if self.heard_at else FIRST_WORD_TIMEOUT_S
                if silent_s > limit:
                    raise TimeoutError(f"no word from it for {limit:g} s")
                continue
            if not (data := os.read(self._news.fileno(), 1 << 20)):
                return
            pending += data
            silent_s = 0
            if b"\n" in data:
                *lines, pending = pending.split(b"\n")
                yield from map(bytes, lines)

    def _take(self, news: messages.News) -> None:
        self.heard_at = now = time.monotonic()
        match news:
            case messages.Reply() if not self.loss:
                self._asked.popleft().set_result(news)
            case messages.Heartbeat(is_ending=True):
                self._lose("Slurm has ended its step")
            case messages.NodeProgress(text):
                self._say(f"{self.name}: {text}")
            case messages.Output():
                self.jobs[news.job].take_output(news)
            case messages.JobStatus():
                self.jobs[news.job].take_status(news, now)

    def _lose(self, why: str) -> None:
        self.loss = self.loss or f"{self.name} ({why})"
        with suppress(IndexError):
            while True:
                self._asked.popleft().set_exception(NodeLostError(f"lost node {self.loss}"))

    def _last_error(self) -> str:
        self._srun.wait(1)
        return "; ".join(line[:200] for line in self._read_errors().splitlines()[-2:])

    def _read_errors(self) -> str:
        return hide(self._errors.read_text(errors="replace"))


def _hang_up_inherited_lines() -> None:
    for node in _open:
        node.hang_up()


# A test that forks must not keep a node's server alive after the harness is gone.
os.register_at_fork(after_in_child=_hang_up_inherited_lines)
