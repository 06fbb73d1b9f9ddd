"""`register_*_ci` calls, read without importing their file."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from harness.core.errors import InputError

BACKENDS = ("cpu", "cuda", "amd", "npu", "xpu", "musa", "mlx", "mps", "ppu", "mlu")
CALL = re.compile(rb"register_(%b)_ci\s*\(" % "|".join(BACKENDS).encode())

NO_MAIN = 'no `if __name__ == "__main__":` block calls anything, so the file would pass unrun'

_BACKEND_OF = {f"register_{backend}_ci": backend for backend in BACKENDS}
_NEXT_STATEMENT = re.compile(rb"\n(?=[^\s)#])")
_DROPS_VERDICT = re.compile(
    r"pytest\.main\(|unittest\.main\(.*exit=False|.*TestRunner\(.*\)\.run\("
)
_POSITIONAL = ("est_time", "suite", "nightly", "disabled")
_TYPES: dict[str, Any] = {"est_time": int | float, "nightly": bool}
_TYPES |= dict.fromkeys(("suite", "disabled", "stage", "runner_config"), str | None)


@dataclass(frozen=True, kw_only=True)
class FileRegistration:
    file: str
    line: int
    backend: str
    est_time: float
    suite: str  # as --suite names it, in either form
    stage: str | None = None
    runner_config: str | None = None
    nightly: bool = False
    disabled: str | None = None
    ignored: tuple[str, ...] = ()  # arguments that are no literals, which SGLang passes over


def read_registrations(source: bytes, file: str) -> list[FileRegistration]:
    """Parses only as far as the last call, which is usually a twentieth of the file."""
    if not (calls := list(CALL.finditer(source))):
        return []
    head = source
    if after := _NEXT_STATEMENT.search(source, calls[-1].end()):
        head = source[: after.start()]
    try:
        tree = parse(head, file)
    except InputError:  # the cut fell inside a string or a bracket
        tree = parse(source, file)
    return registrations_in(tree, file)


def parse(source: bytes, file: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # about invalid escape sequences
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise InputError(f"{file}:{line}: not valid Python: {cause}") from None


def registrations_in(tree: ast.Module, file: str) -> list[FileRegistration]:
    """As for SGLang, only a call by its bare name at the top level counts."""
    found = []
    for statement in tree.body:
        match statement:
            case ast.Expr(ast.Call(ast.Name(name)) as call) if name in _BACKEND_OF:
                try:
                    values = _checked(_arguments(call))
                except InputError as error:
                    raise InputError(f"{file}:{call.lineno}: {name}(): {error}") from None
                values |= {"file": file, "line": call.lineno, "backend": _BACKEND_OF[name]}
                found.append(FileRegistration(**values))
    return found


def runs_its_tests(tree: ast.Module) -> bool:
    """Whether `python3 FILE` does anything. Without that, the file would pass unrun."""
    return any(
        isinstance(block, ast.If)
        and ast.unparse(block.test) == "__name__ == '__main__'"
        and any(isinstance(node, ast.Call) for line in block.body for node in ast.walk(line))
        for block in tree.body
    )


def drops_its_verdict(tree: ast.Module) -> bool:
    """Whether the file exits 0 whatever its tests do, as after a bare `pytest.main(...)`."""
    statements = (node.value for node in _run_at_the_top(tree) if isinstance(node, ast.Expr))
    calls = (ast.unparse(value) for value in statements if isinstance(value, ast.Call))
    return any(map(_DROPS_VERDICT.match, calls))


def _run_at_the_top(tree: ast.Module) -> Iterator[ast.AST]:
    """Without the tests themselves, which may run other tests that are meant to fail."""
    for block in tree.body:
        is_test = isinstance(block, ast.ClassDef) or getattr(block, "name", "").startswith("test")
        if not is_test:
            yield from ast.walk(block)


def _arguments(call: ast.Call) -> dict[str, ast.expr]:
    if any(isinstance(arg, ast.Starred) for arg in call.args) or len(call.args) > len(_POSITIONAL):
        raise InputError(f"only {', '.join(_POSITIONAL)} can be given by position, one by one")
    arguments = dict(zip(_POSITIONAL, call.args, strict=False))
    for keyword in call.keywords:
        if keyword.arg not in _TYPES or keyword.arg in arguments:
            raise InputError(f"unknown or repeated argument {keyword.arg or '**'}")
        arguments[keyword.arg] = keyword.value
    return arguments


def _checked(arguments: dict[str, ast.expr]) -> dict[str, Any]:
    values: dict[str, Any] = {
        k: v.value for k, v in arguments.items() if isinstance(v, ast.Constant)
    }
    for name, value in values.items():
        if not isinstance(value, _TYPES[name]):
            raise InputError(f"{name} cannot be {value!r}")
    if not values.get("est_time", 1e9) < 1e9:
        raise InputError("est_time must be a literal number of seconds")
    suite, stage, runner = map(values.get, ("suite", "stage", "runner_config"))
    if (stage is None) != (runner is None) or (suite is None) == (stage is None):
        raise InputError("give either suite, or both stage and runner_config, as literals")
    if suite is None:
        suite = f"{stage}-test-{runner}"
    return values | {
        "est_time": float(values["est_time"]),
        "suite": suite,
        "ignored": tuple(name for name in arguments if name not in values),
    }
