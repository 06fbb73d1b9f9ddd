"""Run commands, and leave none of their descendants behind.

A script with its own session, so it outlives a killed harness just long enough to clean up.
It inherits the harness's leases and exits last, so they end only when the processes have.

Standard input:  one JSON object, the job.
Standard output: a JSON line for each command that starts or exits.
SIGTERM, or the death of its parent, ends the job. SIGUSR1 ends it without a grace period.
"""

import codecs
import ctypes
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from harness.core import secrets
from harness.core.secret_stream import SecretStream
from harness.runtime.host.capped_log import append_to_log
from harness.runtime.host.shared_memory import SharedMemory
from harness.runtime.host.signals import Pidfd, signal_child, signal_if

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
TICK_S = 0.05
# Tells `diagnose` that the errors which follow are our doing.
STOP_LINE = b"\n[moe-harness] stopping every process\n"
SHARED_MEMORY_INTERVAL_S = 2
UNFINISHED_LINE_S = 0.2

prctl = ctypes.CDLL(None).prctl


class Log:
    """Copies output to a file, byte for byte but for the secrets in it."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._path.touch()
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._stream, self._written_at = SecretStream(), time.monotonic()

    def write(self, data: bytes) -> None:
        self._put(self._stream.feed(self._decoder.decode(data)))

    def flush(self) -> None:
        """Show a line that has long been unfinished."""
        if time.monotonic() - self._written_at > UNFINISHED_LINE_S:
            self._written_at = time.monotonic()
            self._put(self._stream.flush())

    def finish(self) -> None:
        self._put(self._stream.feed(self._decoder.decode(b"", final=True)) + self._stream.finish())

    def _put(self, text: str) -> None:
        if text:
            self._written_at = time.monotonic()
            with suppress(OSError):  # on a full disk, keep draining or the command would block
                append_to_log(self._path, text.encode(errors="surrogateescape"))


class Supervisor:
    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        secrets.learn_values(job["secrets"])
        self._stopping = False
        self._commands: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}  # by pid
        self._logs: dict[int, Log] = {}  # by the pipe that feeds each
        self._shared_memory = SharedMemory(job["shared_memory"])

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
            signal.signal(number, self._request_stop)
        # A rank that crashes sends this to its parent, which for an orphan is us.
        signal.signal(signal.SIGQUIT, lambda number, frame: None)
        # If it was inherited as ignored, Linux would reap our children and reuse their ids.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # Orphans become our children, so neither setsid nor a double fork escapes.
        prctl(PR_SET_CHILD_SUBREAPER, 1)
        prctl(PR_SET_PDEATHSIG, signal.SIGCONT)  # or, if stopped, it would hold the leases for ever
        try:
            waiting, noted = dict(enumerate(self._job["commands"])), time.monotonic()
            while not self._stopping and os.getppid() == self._job["parent"]:
                for index in [index for index in waiting if self._has_its_cue(waiting[index])]:
                    self._start(index, waiting.pop(index))
                self._tick()
                if time.monotonic() - noted > SHARED_MEMORY_INTERVAL_S:  # a crash gives no notice
                    self._shared_memory.take_note()
                    noted = time.monotonic()
        finally:
            self._shared_memory.take_note()
            self._end_everything()
            self._shared_memory.remove()
            if scratch := self._job["scratch"]:
                shutil.rmtree(scratch, ignore_errors=True)

    def _request_stop(self, number: int, frame: object) -> None:
        self._stopping = True
        if number == signal.SIGUSR1:
            self._job["grace_s"] = 0

    def _has_its_cue(self, command: dict[str, Any]) -> bool:
        if not (cue := command["cue"]):
            return True
        logs = [Path(other["log"]) for other in self._job["commands"] if other is not command]
        return all(log.exists() and cue.encode() in log.read_bytes() for log in logs)

    def _start(self, index: int, command: dict[str, Any]) -> None:
        log = Log(command["log"])
        read_end, write_end = os.pipe()
        self._logs[read_end] = log
        try:
            process = subprocess.Popen(
                command["argv"],
                env=command["env"],
                cwd=command["cwd"],
                stdin=self._job["stdin"],
                stdout=write_end,
                stderr=write_end,
                process_group=0,  # a command that signals its own group must not hit us
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
            )
            self._commands[process.pid] = index, process
            self._report(index=index, pid=process.pid)
        except OSError as error:
            log.write(f"error: cannot run {command['argv'][0]}: {error.strerror}\n".encode())
            self._report(index=index, code=127)
        finally:
            os.close(write_end)

    def _tick(self) -> bool:
        """Copy output and reap the children that have exited. False once no child is left."""
        self._copy_output(TICK_S)
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid in self._commands:
                index, process = self._commands.pop(pid)
                process.returncode = os.waitstatus_to_exitcode(status)
                self._copy_output(0)  # its last output must be in the log before we report
                self._copy_output(0)  # and the end of its pipe, which ends its last line
                self._report(index=index, code=process.returncode)

    def _copy_output(self, timeout_s: float) -> None:
        for pipe in select.select(list(self._logs), [], [], timeout_s)[0]:
            if data := os.read(pipe, 1 << 20):
                self._logs[pipe].write(data)
            else:
                self._logs.pop(pipe).finish()
                os.close(pipe)
        for log in self._logs.values():
            log.flush()

    def _report(self, **event: int) -> None:
        with suppress(BrokenPipeError):
            os.write(1, json.dumps(event).encode() + b"\n")

    def _end_everything(self) -> None:
        self._copy_output(0)
        if self._commands:
            for log in self._logs.values():
                log.write(STOP_LINE)
        for pid, (index, _) in self._commands.items():
            signal_child(pid, self._job["commands"][index]["stop_signal"])
            signal_child(pid, signal.SIGCONT)  # a stopped one would use up the grace period
        start = time.monotonic()
        while self._commands and time.monotonic() - start < self._job["grace_s"]:
            self._tick()
        has_children = True
        while has_children:
            for process in psutil.Process().children(recursive=True):
                signal_if(Pidfd.is_our_descendant, process.pid, signal.SIGKILL)
            has_children = self._tick()
        self._copy_output(0)
        for log in self._logs.values():
            log.finish()


if __name__ == "__main__":
    if text := sys.stdin.read():  # empty if the harness died before it could write
        Supervisor(json.loads(text)).run()
