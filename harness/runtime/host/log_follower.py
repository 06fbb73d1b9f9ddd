import re
from pathlib import Path

from harness.runtime.host.capped_log import read_log

MAX_LINE_BYTES = 1 << 16


class LogFollower:
    """Reads a file that is still being written, or does not exist yet."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._unfinished = b""

    def new_bytes(self) -> bytes:
        try:
            with self._path.open("rb") as file:
                data, self._offset = read_log(file, self._offset, 1 << 22)
        except FileNotFoundError:
            return b""
        return data

    def new_lines(self) -> list[str]:
        # Progress bars end their lines with a carriage return.
        *lines, rest = re.split(rb"[\r\n]", self._unfinished + self.new_bytes())
        self._unfinished = rest[:MAX_LINE_BYTES]
        return [line.decode(errors="replace") for line in lines if line]
