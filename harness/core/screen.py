"""Standard output and standard error, through the filter for secrets."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import BinaryIO, TextIO, cast

from harness.core.secret_stream import SecretStream


class FilteredStream(io.TextIOBase):
    def __init__(self, stream: TextIO) -> None:
        self.unfiltered, self._secrets = stream, SecretStream()

    @property
    def buffer(self) -> BinaryIO:
        """For a job's output, which its supervisor has filtered."""
        self.flush()
        return self.unfiltered.buffer

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self.unfiltered.encoding

    def write(self, text: str) -> int:
        self.unfiltered.write(self._secrets.feed(text))
        return len(text)

    def flush(self) -> None:
        self.unfiltered.write(self._secrets.flush())
        self.unfiltered.flush()

    def close(self) -> None:
        with suppress(OSError, ValueError):  # the reader has closed the pipe
            self.unfiltered.write(self._secrets.finish())
            self.unfiltered.flush()

    def fileno(self) -> int:
        return self.unfiltered.fileno()

    def isatty(self) -> bool:
        return self.unfiltered.isatty()


@contextmanager
def filtered_screen() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # logs hold any character, and locales may not
        sys.stdout.reconfigure(errors="backslashreplace")
    with (
        FilteredStream(sys.stdout) as out,
        FilteredStream(sys.stderr) as err,
        redirect_stdout(cast(TextIO, out)),
        redirect_stderr(cast(TextIO, err)),
    ):
        yield
