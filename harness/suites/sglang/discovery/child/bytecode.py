"""Compile SGLang's test library once for all traces. They read this folder and cannot write it."""

import hashlib
import marshal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import get_ident
from types import CodeType


@dataclass(frozen=True)
class Bytecode:
    folder: Path

    def code_of(self, file: Path) -> CodeType:
        source = file.read_bytes()
        with suppress(FileNotFoundError):
            code: CodeType = marshal.loads(self._entry(file).read_bytes())
            return code
        return _compile(source, file)

    def add(self, file: Path) -> None:
        if file.suffix == ".py" and not (entry := self._entry(file)).exists():
            with suppress(OSError, SyntaxError, ValueError, RecursionError):  # a trace reports it
                draft = entry.with_suffix(f".{get_ident()}")
                draft.write_bytes(marshal.dumps(_compile(file.read_bytes(), file)))
                draft.replace(entry)

    def _entry(self, file: Path) -> Path:
        return self.folder / hashlib.sha256(bytes(file)).hexdigest()


def _compile(source: bytes, file: Path) -> CodeType:
    """Without `assert` statements, which would fail on made-up answers."""
    return compile(source, str(file), "exec", dont_inherit=True, optimize=1)
