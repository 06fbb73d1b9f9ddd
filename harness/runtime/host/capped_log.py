"""A log that keeps its head and its tail, so that an error in a loop cannot fill the disk."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

HEAD_BYTES = TAIL_BYTES = 16 << 20
MAX_BYTES = 64 << 20

_NOTE = b"\n[moe-harness] %d bytes of output are left out here\n"
_NOTE_PATTERN = re.compile(re.escape(_NOTE).replace(b"%d", rb"(\d{1,20})"))


def append_to_log(path: Path, data: bytes) -> None:
    with path.open("ab") as file:
        file.write(data)
        is_full = file.tell() > MAX_BYTES
    if is_full:
        _drop_middle(path)


def read_log(file: BinaryIO, offset: int, size: int) -> tuple[bytes, int]:
    """Up to `size` bytes, and the next offset. Offsets count all that was ever written."""
    note, left_out = _read_note(file)
    if note and offset < HEAD_BYTES:
        size = min(size, HEAD_BYTES - offset)
    elif note and offset < HEAD_BYTES + left_out:
        return note, HEAD_BYTES + left_out
    position = offset
    if offset >= HEAD_BYTES:
        position += len(note) - left_out
    file.seek(position)
    data = file.read(size)
    return data, offset + len(data)


def _read_note(file: BinaryIO) -> tuple[bytes, int]:
    if match := _NOTE_PATTERN.match(os.pread(file.fileno(), 100, HEAD_BYTES)):
        return match[0], int(match[1])
    return b"", 0


def _drop_middle(path: Path) -> None:
    with path.open("rb") as file:
        note, left_out = _read_note(file)
        head = file.read(HEAD_BYTES)
        left_out += file.seek(-TAIL_BYTES, os.SEEK_END) - HEAD_BYTES - len(note)
        tail = file.read()
    # By a rename, so that a reader sees one file or the other.
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(head + _NOTE % left_out + tail)
        draft.replace(path)
    finally:
        with suppress(FileNotFoundError):
            draft.unlink()
