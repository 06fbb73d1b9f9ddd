"""Tell from a file's text that it cannot start a server, which is so for most of a checkout."""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

_STARTS_A_SERVER = re.compile(
    rb"launch_(pd_)?server|sglang_router\.launch|[\"' ]serve[\"' ]|\b(Engine|Runtime)\s*[(),]"
    rb"|= *(\w+\.)?(Engine|Runtime)\b"
)
# A search for these is many times faster than the pattern.
_KEYWORDS = (b"launch_", b"sglang_router", b'serve"', b"serve'", b"serve ", b"Engine", b"Runtime")
_TOP_LEVEL_DEFINITION = re.compile(rb"\n(?:async def|def|class) (\w+)")
_IMPORT = re.compile(rb"import (\([^)]*\)|.*)")
_LOCAL_MODULE = re.compile(rb"\n(?:from|import) (\w+)")
_NAME = re.compile(rb"\w+")


class Candidates:
    def __init__(self, package: Path | None) -> None:
        self._package = package

    def may_start_a_server(self, source: bytes, path: Path) -> bool:
        if _names_a_server(source):
            return True
        imported = set(_NAME.findall(b" ".join(_IMPORT.findall(source))))
        if imported & self._launching_names:
            return True
        modules = {name.decode() for name in _LOCAL_MODULE.findall(b"\n" + source)}
        neighbours = (path.with_name(name) for name in modules - {"sglang"})
        return any(each.is_dir() or each.with_suffix(".py").is_file() for each in neighbours)

    @cached_property
    def _launching_names(self) -> set[bytes]:
        """Of the test library's functions, classes and modules that lead to a server."""
        uses: list[tuple[set[bytes], set[bytes]]] = []
        found: set[bytes] = set()
        files = (self._package / "test").rglob("*.py") if self._package else ()
        for file in files:
            with suppress(OSError):
                _, *pieces = _TOP_LEVEL_DEFINITION.split(b"\n" + file.read_bytes())
                for name, body in zip(pieces[::2], pieces[1::2], strict=True):
                    uses.append((names := {name, file.stem.encode()}, set(_NAME.findall(body))))
                    if _names_a_server(body):
                        found |= names
        while more := {n for names, used in uses if used & found for n in names} - found:
            found |= more
        return found


def _names_a_server(source: bytes) -> bool:
    has_keyword = any(keyword in source for keyword in _KEYWORDS)
    return has_keyword and bool(_STARTS_A_SERVER.search(source))
