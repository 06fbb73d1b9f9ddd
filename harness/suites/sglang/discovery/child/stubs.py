"""Stand-ins for torch, the engine and every other package that a test file imports."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from harness.suites.sglang.discovery.child.bytecode import Bytecode

UNKNOWN = "<unknown>"
# What a call returns, by a pattern for the name of what is called. A function is called instead.
ANSWERS: dict[str, Any] = {}

# SGLang's test library, and the few other modules that it cannot do without.
_REAL = re.compile(r"sglang\.(test(\..*)?|utils|srt\.environ|srt\.kv_canary\.(perturb\.)?config)")
_STUBBED_STANDARD = {
    *("socket", "ssl", "ctypes", "asyncio", "multiprocessing"),
    *("http.server", "urllib.request"),
}
_ATTRIBUTES = {"status_code": 200, "hip": None, "returncode": 0, "exitcode": 0}
_ERROR_NAME = re.compile(r".*(Error|Exception)|Timeout")


class Stub:
    """Stands for any module, class or value. As a decorator it changes nothing."""

    _name: str
    given: dict[str, Any]  # the keywords of the call that made it

    def __init__(self, name: str = "", given: dict[str, Any] | None = None) -> None:
        vars(self).update(_name=name, __name__=name, given=given or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        if name in _ATTRIBUTES:
            return _ATTRIBUTES[name]
        if _ERROR_NAME.fullmatch(name):
            return vars(self).setdefault(name, type(name, (Exception,), {}))
        return vars(self).setdefault(name, Stub(name))

    def __call__(self, *args: Any, **options: Any) -> Any:
        for pattern, answer in ANSWERS.items():
            if self._name and re.fullmatch(pattern, self._name):
                return answer(*args, **options) if callable(answer) else answer
        if len(args) == 1 and isinstance(args[0], FunctionType | type):
            return args[0]
        return Stub(given=options)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        def initialise(instance: object, *args: Any, **options: Any) -> None:
            self(*args, **options)  # a subclass of Engine starts one too

        return (type(self._name, (), {"__init__": initialise}),)

    def __iter__(self) -> Iterator["Stub"]:
        return iter([Stub(), Stub()])


def _define(names: str, answer: Callable[[], object]) -> None:
    for name in names.split():
        setattr(Stub, f"__{name}__", lambda *args: answer())


_define("str repr format fspath", lambda: UNKNOWN)
_define("int index len round", lambda: 1)
_define("float", lambda: 1.0)
_define("bool lt le gt ge contains", lambda: True)
_define("exit instancecheck setitem delitem", lambda: False)
_define("getitem enter neg abs invert", Stub)
for _operator in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "or", "and", "matmul"):
    _define(f"{_operator} r{_operator}", Stub)
_define("lshift rshift rlshift", Stub)


class _CheckoutLoader(SourceFileLoader):
    bytecode: Bytecode

    def get_code(self, name: str | None) -> CodeType:
        return self.bytecode.code_of(Path(self.path))


def _from_checkout(spec: ModuleSpec) -> ModuleSpec:
    if spec.origin and isinstance(spec.loader, SourceFileLoader):
        spec.loader = _CheckoutLoader(spec.name, spec.origin)
    return spec


class _StubImporter(MetaPathFinder, Loader):
    """Leaves the standard library, the file's neighbours and SGLang's test library real."""

    def __init__(self, package: Path | None) -> None:
        self._package = package

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top, *below = name.split(".")
        if top == "sglang":
            if self._package and _REAL.fullmatch(name):
                folder = self._package.joinpath(*below[:-1])
                if spec := PathFinder.find_spec(name, [str(folder)]):
                    return _from_checkout(spec)
        elif top in sys.stdlib_module_names:
            if not _is_stubbed(name):
                return None
        elif spec := PathFinder.find_spec(name, path):
            return _from_checkout(spec)
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> Any:
        return Stub(spec.name.rpartition(".")[2])

    def exec_module(self, module: ModuleType) -> None:
        module.__path__ = []


def stub_imports(package: Path | None, bytecode: Bytecode) -> None:
    """`package` is the folder of the SGLang whose test library the file uses."""
    for name in list(filter(_is_stubbed, sys.modules)):
        del sys.modules[name]
    _CheckoutLoader.bytecode = bytecode
    sys.meta_path.insert(0, _StubImporter(package))


def _is_stubbed(name: str) -> bool:
    return bool({name, name.partition(".")[0]} & _STUBBED_STANDARD)
