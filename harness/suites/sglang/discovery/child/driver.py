"""Run a file's tests in their order, past every failure, so that each launch is reached."""

import inspect
import os
import re
import sys
import tempfile
import time
import unittest
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from harness.suites.sglang.discovery.child.clock import MODULE_CPU_S, STEP_CPU_S, Clock
from harness.suites.sglang.discovery.child.recorder import TraceRecorder
from harness.suites.sglang.discovery.child.shared_state import SharedState
from harness.suites.sglang.discovery.child.stubs import ANSWERS, Stub
from harness.suites.sglang.discovery.child.tolerant import NAMES, compile_tolerantly
from harness.suites.sglang.in_engine.selection import (
    cases_in,
    name_of,
    variant_key,
    wrap_combined_tests,
)

# A check of a made-up answer must not hide the next launch. The others are context managers.
_ASSERTION = re.compile(r"assert(?!Raises|Logs|NoLogs|Warns)\w*|fail")
# Unit tests can be slow against stand-ins. A file that starts a server does so long before these.
MAX_CPU_S_BEFORE_A_START = 2.5
MAX_ENDED_STEPS_BEFORE_A_START = 2


class Driver:
    def __init__(self, recorder: TraceRecorder, clock: Clock) -> None:
        self._recorder, self._clock = recorder, clock
        self._module = ModuleType("__main__")
        self._shared = SharedState(recorder, self._module)

    def run_file(self, path: Path) -> None:
        """As `python3 FILE` would."""
        for name in filter(_ASSERTION.fullmatch, dir(unittest.TestCase)):
            setattr(unittest.TestCase, name, lambda *args, **options: None)
        program: Any = unittest.TestProgram
        program.runTests = lambda started: self._run_unittest(started.test)
        ANSWERS["main"] = self._run_pytest
        self._shared.watch_files()
        namespace = vars(self._module)
        namespace.update(NAMES, __file__=str(path))
        sys.modules["__main__"], sys.argv = self._module, [str(path)]
        sys.path.insert(0, str(path.parent))
        self._clock.start_step(MODULE_CPU_S)
        self.attempt(lambda: exec(compile_tolerantly(path.read_bytes(), str(path)), namespace))

    def finish(self) -> NoReturn:
        self._clock.stop()
        self._recorder.emit("end")
        os._exit(0)  # without waiting for the file's threads

    def attempt(self, step: Callable[..., object], *args: object, **options: object) -> bool:
        """False if it skipped."""
        try:
            step(*args, **options)
        except unittest.SkipTest as why:
            self._recorder.emit("skip", text=str(why))
            return False
        except SystemExit:
            pass
        except BaseException as error:
            self._recorder.emit("error", text=f"{type(error).__name__}: {error}"[:2000])
        return True

    def _step(self, test: str, step: Callable[..., object], *args: object) -> bool:
        is_slow = time.process_time() > MAX_CPU_S_BEFORE_A_START
        is_slow |= self._clock.ended_steps >= MAX_ENDED_STEPS_BEFORE_A_START
        if is_slow and not self._recorder.starts:
            self._recorder.emit("error", text="its tests are too slow, and none started a server")
            self.finish()
        self._recorder.test = test
        self._clock.start_step(STEP_CPU_S)
        return self.attempt(step, *args)

    def _run_unittest(self, suite: Any) -> None:
        self._recorder.emit("unittest")
        self._run_cases(cases_in(suite))

    def _run_cases(self, cases: Iterable[unittest.TestCase]) -> None:
        wrap_combined_tests(self._one_variant_at_a_time)
        if self._step("", getattr(self._module, "setUpModule", lambda: None)):
            for cls, of_class in groupby(cases, type):
                self._recorder.test = cls.__name__
                if self.attempt(_obey_skip, cls):
                    with self._shared.around_class(cls):
                        self._run_class(cls, list(of_class))
        self._recorder.test = ""

    def _run_class(self, cls: type[unittest.TestCase], cases: list[unittest.TestCase]) -> None:
        if not self._step(cls.__name__, cls.setUpClass):
            return
        for case in cases:
            with self._shared.around_test(cls):
                self._step(name_of(case), self._run_case, case)
        self._step(cls.__name__, cls.tearDownClass)
        self._step(cls.__name__, cls.doClassCleanups)

    def _run_case(self, case: unittest.TestCase) -> None:
        _obey_skip(method := getattr(case, case._testMethodName))
        if self.attempt(case.setUp) and self.attempt(method):
            self._recorder.emit("test")
        self.attempt(case.tearDown)
        case.doCleanups()

    def _one_variant_at_a_time(
        self, run: Callable[[list[Any]], object], models: list[Any]
    ) -> object:
        recorder = self._recorder
        for model in models:
            recorder.variant, recorder.variant_model = variant_key(model), str(model.model_path)
            self._clock.start_step(STEP_CPU_S)
            self.attempt(run, [model])
        recorder.variant = recorder.variant_model = ""

        def look_into(results: object, *key: object) -> Stub:
            recorder.emit("compares-variants")
            return Stub()

        return type("Results", (Stub,), {"__getitem__": look_into, "__getattr__": look_into})()

    def _run_pytest(self, args: object = None, *others: object, **options: object) -> int:
        if self._module.__file__ not in (args if isinstance(args, list) else ()):
            return 0  # some other `main`
        self._run_cases(cases_in(unittest.defaultTestLoader.loadTestsFromModule(self._module)))
        for name, test in self._pytest_tests():
            self._step(name, self._call_with_fixtures, test)
        return 0

    def _pytest_tests(self) -> Iterator[tuple[str, Callable[..., object]]]:
        for name, value in list(vars(self._module).items()):
            if name.startswith("test") and inspect.isfunction(value):
                yield name, value
            is_class = name.startswith("Test") and isinstance(value, type)
            if is_class and not issubclass(value, unittest.TestCase):
                for method in (each for each in dir(value) if each.startswith("test")):
                    yield f"{name}.{method}", getattr(object.__new__(value), method)

    def _call_with_fixtures(self, function: Callable[..., object]) -> object:
        owner, values = getattr(function, "__self__", None), []
        for name in inspect.signature(function).parameters:
            fixture = getattr(owner, name, None) or getattr(self._module, name, None)
            value: object = Stub()
            if name == "tmp_path":
                value = Path(tempfile.mkdtemp())
            elif inspect.isroutine(fixture):
                value = self._call_with_fixtures(fixture)
            values.append(next(value) if inspect.isgenerator(value) else value)
        return function(*values)


def _obey_skip(decorated: object) -> None:
    if getattr(decorated, "__unittest_skip__", False):
        raise unittest.SkipTest(getattr(decorated, "__unittest_skip_why__", ""))
