"""Logs as they arrive (files, folders, standard input, gzip, zip, UTF-16), as streams of UTF-8."""

import codecs
import gzip
import io
import re
import shutil
import sys
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import IO, cast

from harness.core.errors import InputError
from harness.core.files import check_size

CHUNK_BYTES = 1 << 21
MAX_NESTING = 3
MAX_LOG_MIB = 16 << 10  # unpacked; about a minute's reading
STDIN = "-"

# In an evidence folder these repeat the logs, or are no logs.
_NOT_LOGS = (".json", ".xml", ".csv", ".sh", ".py", ".toml", ".html", ".stacks", ".journal")
_CONTROLS_IN_TEXT = "\a\b\t\n\f\r\x1b"
_READ_ERRORS = (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError)

Log = tuple[str, Iterator[bytes]]


@dataclass
class LogReader:
    accepts_binary: bool = False  # for a process's own output, which is a log whatever it holds
    notes: list[str] = field(default_factory=list)
    has_read_text: bool = False

    def logs(self, names: Iterable[str]) -> Iterator[Log]:
        """Each log's name and chunks. Finish one before asking for the next."""
        for name in names:
            count = 0
            for log in self._file_or_folder(name):
                count += 1
                yield log
            if not count:
                raise InputError(f"{name}: holds no log")

    def _file_or_folder(self, name: str) -> Iterator[Log]:
        if Path(name).is_dir():
            return self._folder(Path(name))
        return self._file(name)

    def _file(self, name: str) -> Iterator[Log]:
        try:
            if name == STDIN:
                yield from self._unpack("standard input", sys.stdin.buffer, 0)
                return
            self._check_size(name, Path(name).stat().st_size)
            with Path(name).open("rb") as file:
                yield from self._unpack(name, file, 0)
        except _READ_ERRORS as error:
            raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}") from None

    def _folder(self, folder: Path) -> Iterator[Log]:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and _may_be_log(path.relative_to(folder)):
                yield from self._one_of_many(self._file(str(path)))

    def _one_of_many(self, logs: Iterator[Log]) -> Iterator[Log]:
        try:
            yield from logs
        except InputError as error:
            self.notes.append(f"left out {error}")

    def _unpack(self, name: str, file: IO[bytes], depth: int) -> Iterator[Log]:
        if depth > MAX_NESTING:
            raise InputError(f"{name}: archives are nested more than {MAX_NESTING} deep")
        head = self._read(name, file, 4096, is_first=True)
        if head.startswith(b"\0\0") and not self.accepts_binary:
            # A log that was truncated while open begins with NULs, but has text after them.
            while not (head := head.lstrip(b"\0")):
                if not (head := self._read(name, file, 4096)):
                    raise InputError(f"{name}: binary data, not a log")
            head += self._read(name, file, 4096)
        if self.accepts_binary:
            yield name, self._chunks(name, head, file, "utf-8")
        elif not head.startswith((b"\x1f\x8b", b"PK\x03\x04", b"PK\x05\x06")):
            if _is_binary(head, encoding := _encoding_of(head)):
                raise InputError(f"{name}: binary data, not a log")
            yield name, self._chunks(name, head, file, encoding)
        elif head.startswith(b"\x1f\x8b"):
            with gzip.open(_Rewound(head, file)) as inner:
                yield from self._unpack(name, cast(IO[bytes], inner), depth + 1)
        else:
            with tempfile.TemporaryFile() as copy:  # a zip's index is at its end
                shutil.copyfileobj(_Rewound(head, file), copy)
                yield from self._zip(name, copy, depth)

    def _zip(self, name: str, file: IO[bytes], depth: int) -> Iterator[Log]:
        with zipfile.ZipFile(file) as archive:
            for member in sorted(archive.namelist()):
                if not member.endswith("/") and _may_be_log(PurePath(member)):
                    self._check_size(f"{name}/{member}", archive.getinfo(member).file_size)
                    with archive.open(member) as inner:
                        logs = self._unpack(f"{name}/{member}", inner, depth + 1)
                        yield from self._one_of_many(logs)

    def _chunks(self, name: str, head: bytes, file: IO[bytes], encoding: str) -> Iterator[bytes]:
        if not head:
            self.notes.append(f"{name} is empty")
        self.has_read_text |= bool(head)
        decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        chunk, size_bytes = head, 0
        # Elsewhere a carriage return redraws a progress bar, and begins no line.
        ends_lines_with_cr = b"\r" in head and b"\n" not in head and b"%" not in head[:200]
        while True:
            size_bytes += len(chunk)
            self._check_size(name, size_bytes)  # a stream's size is known only as it is read
            if encoding != "utf-8":
                chunk = decoder.decode(chunk).encode()
            if ends_lines_with_cr:
                chunk = chunk.replace(b"\r", b"\n")
            yield chunk
            try:
                chunk = self._read(name, file, CHUNK_BYTES)
            except _READ_ERRORS as error:
                raise InputError(f"{name}: cannot be read to its end: {error}") from None
            if not chunk:
                return

    def _check_size(self, name: str, size_bytes: int) -> None:
        if not self.accepts_binary:
            check_size(name, size_bytes, MAX_LOG_MIB)

    def _read(self, name: str, file: IO[bytes], size: int, is_first: bool = False) -> bytes:
        """Keeps what came before the end of a truncated archive: the job may have been killed."""
        parts = []
        try:
            while size and (part := cast(io.BufferedIOBase, file).read1(size)):
                parts.append(part)
                size -= len(part)
        except EOFError:
            if is_first and not parts:
                raise
            if (note := f"{name} is cut short; read what there is") not in self.notes:
                self.notes.append(note)
        return b"".join(parts)


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, size: int = -1) -> bytes:
        return self._head.read(size) or self._rest.read(size)


def _may_be_log(path: PurePath) -> bool:
    is_hidden = any(part.startswith((".", "nccl_trace_")) for part in path.parts)
    suffix = PurePath(path.name.removesuffix(".previous")).suffix  # an earlier run's results
    return suffix.lower() not in _NOT_LOGS and not is_hidden


def _encoding_of(head: bytes) -> str:
    """Not left to a library: they misread logs that begin with a progress bar or have colours."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if head.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    # In UTF-16, each ASCII character has a NUL on the same side.
    for encoding, high, low in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if head[high::2].count(0) - head[low::2].count(0) > len(head) * 0.2:
            return encoding
    return "utf-8"


def _is_binary(head: bytes, encoding: str) -> bool:
    if head.startswith((b"\x7fELF", b"\x80", b"\x89PNG")):
        return True
    # A crash can leave a run of NULs in a log. Scattered ones are not text.
    text = re.sub("\0+", "\0", head.decode(encoding, errors="replace"))
    # Controls, and code points that are private or unassigned.
    odd = [char for char in text if unicodedata.category(char) in ("Cc", "Co", "Cn")]
    return sum(char not in _CONTROLS_IN_TEXT for char in odd) > max(len(text) * 0.03, 2)
