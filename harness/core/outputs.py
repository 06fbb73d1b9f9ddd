"""Write and delete outputs. A kill never leaves half a file, and a user's file is never lost."""

import errno
import os
import re
import shlex
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from harness.core.errors import InputError
from harness.core.ownership import MARKER_FILE, Kind, is_ours
from harness.core.secrets import hide, hide_within

# Text is appended only to notes. After anything else, such as JSON, it would spoil the file.
_NOTES_SUFFIXES = ("", ".md", ".markdown", ".txt", ".log")
# What file systems without them answer, such as FAT and some network mounts.
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


def check_output(path: Path, kind: Kind, inputs: Iterable[Path] = ()) -> None:
    """Refuse a path where writing would lose something. A link is judged by its target."""
    _check_not_read(path, inputs)
    if not path.exists() or _is_stream(path) or (path.is_file() and not path.stat().st_size):
        return
    if not is_ours(path, kind):
        raise InputError(
            f"{path} is not {kind.value} that moe-harness wrote, so it is not replaced; "
            "move it, or choose another path"
        )


def check_notes(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a file that appended text would spoil."""
    _check_not_read(path, inputs)
    if not path.exists() or _is_stream(path):
        return
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(4096)
        is_data = b"\0" in head or head.startswith((b"{", b"<?xml", b"#!"))
        is_a_report = head.lstrip().startswith(b"## moe-harness")
        if (
            not head
            or is_a_report
            or (path.resolve().suffix.lower() in _NOTES_SUFFIXES and not is_data)
        ):
            return
    raise InputError(f"{path} is not a file of Markdown or plain text, so nothing is added to it")


def write_output(
    path: Path, content: bytes, kind: Kind | None = None, append: bool = False
) -> None:
    """Pass `kind` if the user chose the path. Leave it out for a file in a folder of ours."""
    if kind:
        check_output(path, kind)
        path.parent.mkdir(parents=True, exist_ok=True)
    if append or _is_stream(path):
        _append(path, content)
        return
    target = path.resolve()
    with _draft_beside(target, named=path) as draft:
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def create_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Raises FileExistsError if anything has the name, even a link that leads nowhere."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _draft_beside(path, named=path) as draft:
        _write_new(draft, content, mode)
        try:
            os.link(draft, path)  # unlike a rename, it replaces nothing
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            _write_new(path, content, mode)


def write_text(path: Path, text: str, append: bool = False) -> None:
    write_output(path, hide(text).encode(), append=append)


def write_json(path: Path, value: object, kind: Kind | None = None) -> None:
    write_output(path, msgspec.json.format(encode_json(value)) + b"\n", kind)


def encode_json(value: object) -> bytes:
    return msgspec.json.encode(hide_within(msgspec.to_builtins(value)))


def make_folder(path: Path) -> None:
    """Make a folder and mark it as ours, so that `delete_folder` accepts it."""
    path.mkdir(parents=True)
    (path / MARKER_FILE).touch()


def delete_folder(path: Path) -> None:
    if not is_ours(path, Kind.FOLDER):
        raise InputError(f"{path} is not a folder that moe-harness made, so it is not deleted")
    shutil.rmtree(path)


@contextmanager
def _draft_beside(target: Path, named: Path) -> Iterator[Path]:
    """An error names the user's path, and not the draft."""
    draft = target.with_name(f".{target.name[:200]}.{uuid.uuid4().hex}")
    try:
        yield draft
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(named)) from None
    finally:
        with suppress(OSError):  # a read-only file system refuses this even for a missing file
            draft.unlink()


def _write_new(path: Path, content: bytes, mode: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise


def _check_not_read(path: Path, inputs: Iterable[Path]) -> None:
    if path.is_file() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"cannot write to {path}: it is an input")


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device() or _descriptor_of(path) is not None


def _descriptor_of(path: Path) -> int | None:
    """The open descriptor that `path` names. Its owner may still write to it, so we only append."""
    if match := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", str(path)):
        return int(match[1])
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(str(path))


def _open_for_appending(path: Path) -> int:
    if (descriptor := _descriptor_of(path)) is not None:
        return os.dup(descriptor)
    # Without O_NONBLOCK, a pipe that nobody reads would block for ever.
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o666)


def _append(path: Path, content: bytes) -> None:
    try:
        descriptor = _open_for_appending(path)
    except OSError as error:
        if error.errno == errno.ENXIO:
            raise InputError(f"{path}: nothing reads from it") from None
        raise
    os.set_blocking(descriptor, True)
    with os.fdopen(descriptor, "ab") as file:
        file.write(content)


def previous_of(file: Path) -> Path:
    """Where a new run puts the last run's results."""
    return file.with_name(f"{file.name}.previous")


def check_not_set_aside(file: Path) -> None:
    if not file.exists() and (previous := previous_of(file)).is_file():
        raise InputError(
            f"the last run in {file.parent} left no results; "
            f"for the one before, name {shlex.quote(str(previous))}"
        )
