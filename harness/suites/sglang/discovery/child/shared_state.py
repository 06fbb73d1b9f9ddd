"""Notice that one test needs what another has left, so that the two are never run apart."""

import builtins
import io
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, ModuleType
from typing import Any

from harness.suites.sglang.discovery.child.recorder import INCIDENTAL_VARIABLES, TraceRecorder

_MAX_DEPTH = 2
_OF_UNITTEST = ("_class_cleanups", "_classSetupFailed", "tearDown_exceptions")


class SharedState:
    def __init__(self, recorder: TraceRecorder, module: ModuleType) -> None:
        self._recorder, self._module = recorder, module
        self._writers: dict[str, str] = {}  # the test that last wrote each file
        self._set_on: dict[str, set[str]] = {}  # the attributes that each class has set on itself
        self._looked_for: set[tuple[str, str]] = set()  # by test and file
        self._left_variables: set[tuple[str, str]] = set()

    def watch_files(self) -> None:
        real_open, real_stat = io.open, os.stat

        def watched_open(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
            if set(mode) & set("wx"):
                # A file that was looked for first is a cache, which any test fills for itself.
                is_a_cache = (self._recorder.test, str(file)) in self._looked_for
                self._writers[str(file)] = "" if is_a_cache else self._recorder.test
            elif "a" not in mode:
                self._note_use(str(file))
            return real_open(file, mode, *args, **options)

        def watched_stat(path: Any, **options: Any) -> os.stat_result:
            self._note_use(str(path))
            return real_stat(path, **options)

        builtins.open = io.open = watched_open
        os.stat = watched_stat

    @contextmanager
    def around_class(self, cls: type) -> Iterator[None]:
        recorder, used = self._recorder, _names_used_by(cls)
        reads_another = any(name in used and used & own for name, own in self._set_on.items())
        env, was_serving = dict(os.environ), recorder.is_serving
        shared, own, starts = self._shared_by(cls), _state_of(vars(cls)), recorder.starts
        yield
        added = _variables().items() - env.items()
        inherits_variables = not self._left_variables <= added
        self._left_variables |= added
        os.environ.clear()  # as it would be for a class that runs alone
        os.environ.update(env)
        uses_a_left_server = was_serving and recorder.starts == starts
        changes_shared = self._shared_by(cls) != shared
        if reads_another or inherits_variables or uses_a_left_server or changes_shared:
            recorder.emit("changes-module")
        now = _state_of(vars(cls))
        self._set_on[cls.__name__] = {name for name in now if now[name] != own.get(name)}

    @contextmanager
    def around_test(self, cls: type) -> Iterator[None]:
        before = _state_of(vars(cls)), _variables()
        yield
        if (_state_of(vars(cls)), _variables()) != before:
            self._recorder.emit("changes-class")

    def _shared_by(self, cls: type) -> object:
        return [_state_of(vars(owner)) for owner in (self._module, *_bases_of(cls)[1:])]

    def _note_use(self, path: str) -> None:
        if threading.current_thread() is not threading.main_thread():
            return  # it may be left over from an earlier test
        writer, test = self._writers.get(path, ""), self._recorder.test
        self._looked_for.add((test, path))
        if writer and test and writer != test:
            if writer.partition(".")[0] != test.partition(".")[0]:
                self._recorder.emit("changes-module")
            elif "." in writer and "." in test:  # a class's own set-up runs with each of its parts
                self._recorder.emit("changes-class")


def _state_of(namespace: Mapping[str, object]) -> dict[str, object]:
    return {
        name: _identity_of(value, _MAX_DEPTH)
        for name, value in namespace.items()
        if not name.startswith("__") and name not in _OF_UNITTEST
    }


def _identity_of(value: object, depth: int) -> object:
    """Changes if the value is replaced, or if anything in a container is."""
    if not depth or not isinstance(value, list | set | dict):
        return id(value)
    items = value.values() if isinstance(value, dict) else value
    return id(value), [_identity_of(item, depth - 1) for item in list(items)]


def _variables() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if not k.startswith(INCIDENTAL_VARIABLES)}


def _bases_of(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if base.__module__ not in ("unittest.case", "builtins")]


def _names_used_by(cls: type) -> set[str]:
    """The globals and attributes that its methods name."""
    members = (member for base in _bases_of(cls) for member in vars(base).values())
    codes = [getattr(getattr(each, "__func__", each), "__code__", None) for each in members]
    names: set[str] = set()
    while codes:
        if isinstance(code := codes.pop(), CodeType):
            names.update(code.co_names)
            codes += code.co_consts
    return names
