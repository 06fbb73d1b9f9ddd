"""The folder that one attempt leaves behind: OUT/<file>/<variant>/attempt-N/."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

import msgspec

from harness.core.errors import InfrastructureError, InputError
from harness.core.files import read_record
from harness.core.ids import file_of
from harness.core.outputs import make_folder, write_json, write_text
from harness.core.records import Attempt, Diagnosis

ATTEMPT_FILE = "attempt.json"
EP_FILE = "ep.json"
COMMAND_FILE = "command.sh"
ENVIRONMENT_FILE = "environment.json"
VERSIONS_FILE = "versions.json"
SNAPSHOT_FILE = "host.json"
USAGE_FILE = "usage.json"
NOTES_FILE = "harness.log"
SERVER_LOG = "server.log"
OUTPUT_LOG = "output.log"
FILLER_LOG = "ballast.log"
MEMORY_TRACE = "nvml.csv"

NOT_RECORDED = "<not recorded>"


class RecordedVariables(msgspec.Struct, kw_only=True):
    """environment.json."""

    format: int = 1
    variables: dict[str, str]


@dataclass(frozen=True)
class AttemptFolder:
    path: Path

    @classmethod
    def create(cls, parent: Path) -> Self:
        """Make the next attempt's folder in `parent`."""
        return cls(make_numbered_folder(parent, "attempt-"))

    def create_part(self, name: str) -> "AttemptFolder":
        with writing_evidence_to(self.path):
            make_folder(self.path / name)
        return AttemptFolder(self.path / name)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def read_attempt(self) -> Attempt:
        return read_record(self.path / ATTEMPT_FILE, Attempt)

    def write_json(self, name: str, content: object) -> None:
        with writing_evidence_to(self.path):
            write_json(self.path / name, content)

    def write_text(self, name: str, text: str) -> None:
        with writing_evidence_to(self.path):
            write_text(self.path / name, text)


def make_numbered_folder(parent: Path, prefix: str = "") -> Path:
    with writing_evidence_to(parent):
        parent.mkdir(parents=True, exist_ok=True)
        earlier = (path.name.removeprefix(prefix) for path in parent.glob(f"{prefix}*"))
        last = max(map(int, filter(str.isdigit, earlier)), default=0)
        numbers = itertools.count(last + 1)
        while True:
            with suppress(FileExistsError):  # another invocation took that number
                make_folder(path := parent / f"{prefix}{next(numbers)}")
                return path


def failed_part(path: Path) -> Path:
    """The folder of the role that a disaggregated attempt failed in. Any other path stays."""
    with suppress(InputError):  # most paths are not an attempt's folder
        attempt = AttemptFolder(path).read_attempt()
        role = attempt.diagnosis.role if attempt.diagnosis else None
        if role and role in attempt.roles and (path / role).is_dir():
            return path / role
    return path


def role_shown_by(diagnosis: Diagnosis) -> str | None:
    """The role whose log holds the cause."""
    for quote in diagnosis.evidence[:1]:
        with suppress(InputError):
            if (log := Path(quote.source)).is_file():
                return AttemptFolder(log.parent).read_attempt().role
    return None


def folder_of_test(out: Path, file: str) -> Path:
    """A test outside the root must not lead its evidence outside `out`."""
    return out.joinpath(*(p for p in PurePosixPath(file).with_suffix("").parts if p != ".."))


def folder_of_launch(out: Path, id: str) -> Path:
    """Where its attempts are. One of SGLang's files that runs whole has the file as its id."""
    file = file_of(id)
    return folder_of_test(out, file) / id.removeprefix(file).strip("[]")


@contextmanager
def writing_evidence_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InfrastructureError(f"cannot write evidence to {folder}: {error.strerror}") from None
