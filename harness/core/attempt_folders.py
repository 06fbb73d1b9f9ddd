"""Where evidence goes: OUT/<file>/<variant>/attempt-N/."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from harness.core.errors import InfrastructureError
from harness.core.outputs import make_folder


def folder_of_test(out: Path, file: str) -> Path:
    """A test outside the root must not lead its evidence outside `out`."""
    return out.joinpath(*(p for p in PurePosixPath(file).with_suffix("").parts if p != ".."))


def new_attempt_folder(parent: Path) -> Path:
    with writing_evidence_to(parent):
        parent.mkdir(parents=True, exist_ok=True)
        earlier = (path.name.removeprefix("attempt-") for path in parent.glob("attempt-*"))
        numbers = itertools.count(max(map(int, filter(str.isdigit, earlier)), default=0) + 1)
        while True:
            with suppress(FileExistsError):  # another invocation took that number
                make_folder(folder := parent / f"attempt-{next(numbers)}")
                return folder


@contextmanager
def writing_evidence_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InfrastructureError(f"cannot write evidence to {folder}: {error.strerror}") from None
