"""Answer the file's process, over a socket in a folder that only this user can enter."""

import json
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

from harness.core.attempt_folders import writing_evidence_to
from harness.suites.sglang import in_engine
from harness.suites.sglang.discovery.findings import Part
from harness.suites.sglang.in_engine.popen import socket_address
from harness.suites.sglang.takeover.servers import PartServers, Reply


@dataclass(frozen=True)
class Listener:
    folder: Path
    _socket: socket.socket

    def command(self, argv: list[str]) -> list[str]:
        """`argv` is a Python, the file and its arguments."""
        main = Path(in_engine.__file__).with_name("__main__.py")
        return [argv[0], str(main), str(self.folder), *argv[1:]]

    def answer_for(self, servers: PartServers) -> None:
        threading.Thread(target=self._accept, args=[servers], daemon=True).start()

    def _accept(self, servers: PartServers) -> None:
        with suppress(OSError):  # it has been closed
            while True:
                connection, _ = self._socket.accept()
                threading.Thread(target=_answer, args=[connection, servers], daemon=True).start()


@contextmanager
def listening(part: Part) -> Iterator[Listener]:
    """From before the file starts, so that its first request waits to be answered."""
    with writing_evidence_to(Path(gettempdir())):
        temporary = TemporaryDirectory(prefix="moe-harness-")
        choice = asdict(part.choice) if part.choice else None
        Path(temporary.name, "choice.json").write_text(json.dumps(choice))
    with temporary as folder, socket.socket(socket.AF_UNIX) as server:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            server.bind(socket_address(descriptor))
        finally:
            os.close(descriptor)
        server.listen()
        try:
            yield Listener(Path(folder), server)
        finally:
            server.shutdown(socket.SHUT_RDWR)  # which wakes the thread that accepts


def _answer(connection: socket.socket, servers: PartServers) -> None:
    with connection, suppress(ConnectionError), connection.makefile("rb") as requests:
        if line := requests.readline():
            connection.sendall(json.dumps(_reply_to(json.loads(line), servers)).encode() + b"\n")


def _reply_to(request: dict[str, Any], servers: PartServers) -> Reply:
    match request.pop("action"):
        case "start":
            return servers.start(**request)
        case "poll":
            return servers.poll(request["server"])
        case "stop":
            return servers.stop(request["server"])
        case "signal":
            return servers.signal(request["server"], request["signal"])
        case _:
            return servers.note_signal(request["pid"])
