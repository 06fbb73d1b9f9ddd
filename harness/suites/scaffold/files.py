"""The files that a project should have, and how one is added without touching what is there."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.errors import InputError
from harness.core.files import near, read_bytes
from harness.core.outputs import create_file

_MAX_KEPT_MIB = 16


@dataclass(frozen=True)
class ProjectFile:
    name: str  # its path from the project's root
    content: bytes = b""
    is_executable: bool = False
    # For a file that the workflows run. One that is there already must hold these bytes.
    signature: bytes = b""


@dataclass
class Additions:
    """The files, in the order in which to write them, and what the user should know of them."""

    files: list[ProjectFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def template(name: str) -> str:
    return (Path(__file__).with_name("templates") / name).read_text()


def check_folder(folder: Path) -> None:
    """Refuse a folder that is not one, and cannot be made."""
    for path in (folder, *folder.parents):
        if os.path.lexists(path) and not path.is_dir():
            raise _in_the_way(path, "a folder")


def check_place(root: Path, file: ProjectFile) -> None:
    """Refuse what is at the file's path, unless it can serve in the file's place."""
    path = root / file.name
    check_folder(path.parent)
    if not os.path.lexists(path):
        return
    if not path.is_file():
        raise _in_the_way(path, "a file")
    if file.signature and file.signature not in read_bytes(path, _MAX_KEPT_MIB):
        raise InputError(
            f"{near(path)} is not a file that init wrote, and the workflows need that name; "
            "move it, and run init again"
        )


def add_file(root: Path, file: ProjectFile) -> bool:
    """Returns whether it was written."""
    path = root / file.name
    if not os.path.lexists(path):
        try:
            create_file(path, file.content, 0o777 if file.is_executable else 0o666)
            return True
        except FileExistsError:
            pass  # another process was quicker
    check_place(root, file)
    return False


def _in_the_way(path: Path, needed: str) -> InputError:
    return InputError(
        f"{near(path)} is {_kind_of(path)}, where the project needs {needed}; "
        "move it, or choose another folder"
    )


def _kind_of(path: Path) -> str:
    if not path.exists():
        return "a link that leads nowhere"
    if path.is_dir():
        return "a folder"
    if path.is_file():
        return "a file"
    return "a pipe, a socket or a device"
