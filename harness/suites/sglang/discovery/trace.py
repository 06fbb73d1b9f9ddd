"""Run one file against stand-ins, as one machine, and remember what it did."""

import hashlib
import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import msgspec

from harness.core import secrets
from harness.core.outputs import write_output
from harness.core.paths import cache_folder
from harness.core.secret_stream import SecretStream
from harness.suites.sglang.discovery.child.bytecode import Bytecode
from harness.suites.sglang.discovery.machines import Machine

TIME_LIMIT_S = 60
MAX_OUTPUT_CHARS = 100_000
MAX_REASON_CHARS = 200
SCRATCH = "<tmp>"  # stands for a path that the file makes up as it runs
UNKNOWN = "<unknown>"  # stands for a value that only a real run would have

_CHILD = Path(__file__).with_name("child")
_IN_ENGINE = _CHILD.parents[1] / "in_engine"  # which the child imports
_ROOT, _PACKAGE = "<root>/", "<sglang>/"

EventKind = Literal[
    "start",
    "unittest",  # the file has called unittest.main
    "test",  # one has run without a skip
    "skip",
    "error",
    "changes-class",  # a test has left something that a later one may need
    "changes-module",
    "compares-variants",  # a test has read what run_combined_tests returned
    "probes-stopped-server",
    "read",
    "end",
]


class Event(msgspec.Struct, omit_defaults=True):
    kind: EventKind
    test: str = ""  # CLASS in its set-up, CLASS.METHOD in a test, and empty at the top level
    text: str = ""
    argv: list[str] = []
    env: dict[str, str] = {}
    is_engine: bool = False
    needs_a_shell: bool = False
    variant: str = ""
    variant_model: str = ""


class Trace(msgspec.Struct):
    events: list[Event]
    digests: dict[str, str]  # of the files that it read, and the folders that it listed

    @property
    def is_complete(self) -> bool:
        return bool(self.events) and self.events[-1].kind == "end"


@dataclass(frozen=True)
class Tracer:
    root: Path
    package: Path | None  # the SGLang whose test library the files import
    bytecode: Bytecode

    def trace(self, file: str, machine: Machine, env: dict[str, str]) -> Trace:
        facts = [_own_digest(), file, machine.gpus, machine.capability, env, bool(self.package)]
        facts.append(self._digest(_ROOT + file))
        path = cache_folder() / "discovery" / f"{_hash(json.dumps(facts).encode())}.json"
        with suppress(OSError, msgspec.DecodeError):
            known = msgspec.json.decode(path.read_bytes(), type=Trace)
            if all(self._digest(name) == digest for name, digest in known.digests.items()):
                return self._for_this_checkout(known)
        trace = self._run(file, machine, env)
        for name in trace.digests:
            if name.startswith(_PACKAGE):
                self.bytecode.add(self.path_of(name))
        if trace.is_complete:  # a time limit may be the fault of a busy machine
            with suppress(OSError):  # the cache only saves time
                path.parent.mkdir(0o700, parents=True, exist_ok=True)  # a file may hold a key
                write_output(path, msgspec.json.encode(trace))
        return self._for_this_checkout(trace)

    def path_of(self, name: str) -> Path:
        """Of a key of `Trace.digests`."""
        if self.package and name.startswith(_PACKAGE):
            return self.package / name.removeprefix(_PACKAGE)
        return self.root / name.removeprefix(_ROOT)

    def _run(self, file: str, machine: Machine, env: dict[str, str]) -> Trace:
        path = self.root / file
        folders = [self.root / "test", path.parent, self.package]
        request = {
            "file": str(path),
            "package": self.package and str(self.package),
            "readable": [str(folder) for folder in folders if folder],
            "bytecode": str(self.bytecode.folder),
            "gpus": machine.gpus,
            "capability": machine.capability,
            "cpu_s": TIME_LIMIT_S,
        }
        with TemporaryDirectory(prefix="moe-harness-", ignore_cleanup_errors=True) as folder:
            (scratch := Path(folder).resolve() / "scratch").mkdir()
            (printed := Path(folder, "output")).touch()
            env = env | {"HOME": str(scratch), "TMPDIR": str(scratch), "PYTHONHASHSEED": "0"}
            with Path(folder, "events").open("w+", errors="replace") as output:
                with suppress(subprocess.TimeoutExpired):
                    subprocess.run(
                        [sys.executable, "-PSsu", "-Xutf8", _CHILD / "__main__.py"],
                        input=json.dumps(request | {"output": str(printed)}).encode(),
                        stdout=output,
                        cwd=scratch,
                        env=env,
                        timeout=TIME_LIMIT_S,
                        start_new_session=True,
                    )
                output.seek(0)
                trace = self._read(output.read(), scratch)
            _hide_secrets_in_reasons(trace, printed)
        return trace

    def _read(self, text: str, scratch: Path) -> Trace:
        text = re.sub(rf"{re.escape(_in_json(scratch))}(/[\w.-]+)?", SCRATCH, text)
        if self.package:
            text = text.replace(f"{_in_json(self.package.resolve())}/", _PACKAGE)
        for root in (self.root, self.root.resolve()):
            text = text.replace(f"{_in_json(root)}/", _ROOT)
        events, digests = [], {}
        for line in text.splitlines():
            with suppress(msgspec.DecodeError):  # half a line, if it was cut short
                event = msgspec.json.decode(line, type=Event)
                if event.kind != "read":
                    events.append(event)
                elif event.text.startswith((_ROOT, _PACKAGE)):
                    digests[event.text] = self._digest(event.text)
        return Trace(events, digests)

    def _for_this_checkout(self, trace: Trace) -> Trace:
        def place(text: str) -> str:
            return text.replace(_ROOT, f"{self.root}/").replace(_PACKAGE, f"{self.package}/")

        for event in trace.events:
            event.argv = list(map(place, event.argv))
            event.env = {name: place(value) for name, value in event.env.items()}
            event.variant, event.text = place(event.variant), place(event.text)
        return trace

    def _digest(self, name: str) -> str:
        path = self.path_of(name)
        try:
            status = path.stat()
            return _digest_of(path, status.st_mtime_ns, status.st_size)
        except OSError:
            return ""


def _hide_secrets_in_reasons(trace: Trace, printed: Path) -> None:
    """As in a real run, a key that the file has printed is known in its errors too."""
    if reasons := [event for event in trace.events if event.kind in ("error", "skip")]:
        with printed.open(errors="replace") as output:
            SecretStream().feed(f"{output.read(MAX_OUTPUT_CHARS)}\n")
        for event in reasons:
            event.text = secrets.hide(event.text)[:MAX_REASON_CHARS]


@cache
def _digest_of(path: Path, *stamp: int) -> str:
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if each.name != "__pycache__")
        return _hash(os.fsencode("/".join(names)))
    return _hash(path.read_bytes())


@cache
def _own_digest() -> str:
    """Other stand-ins may give another answer."""
    files = [*sorted(_CHILD.glob("*.py")), *sorted(_IN_ENGINE.glob("*.py")), Path(__file__)]
    return _hash(b"".join(file.read_bytes() for file in files) + sys.version.encode())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _in_json(path: Path) -> str:
    return json.dumps(str(path))[1:-1]
