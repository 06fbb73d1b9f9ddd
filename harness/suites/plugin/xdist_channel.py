"""Files through which xdist's workers and controller tell each other about this run."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from harness.core.outputs import write_json
from harness.core.records import Mode


class Manifest(msgspec.Struct):
    """What was collected, which xdist's controller never sees for itself."""

    launches: dict[str, str | None] = {}  # by test id, for registered tests
    runner: str = ""
    mode: Mode = "real"
    refusal: str | None = None
    exit_code: int = 0


class Halt(msgspec.Struct):
    """The machine is unusable: start nothing more."""

    launch: str
    message: str
    attempt: str


class Refusal(Halt):
    """A launch found its GPUs busy. Later ones look again."""


class Cancellation(msgspec.Struct):
    """The controller was interrupted."""


Message = TypeVar("Message", Manifest, Halt, Refusal, Cancellation)


class XdistChannel:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def post(self, message: Message) -> None:
        """The first message of a kind is kept."""
        if not self.read(type(message)):
            self._folder.mkdir(parents=True, exist_ok=True)
            write_json(self._folder / type(message).__name__, message)

    def read(self, kind: type[Message]) -> Message | None:
        with suppress(OSError):
            return msgspec.json.decode((self._folder / kind.__name__).read_bytes(), type=kind)
        return None

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
