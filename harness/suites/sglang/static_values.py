"""The values that a test file's names must have, found without running it."""

import ast
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from typing import Any

MAX_LENGTH = 10_000

Scope = MutableMapping[str, Any]
Importer = Callable[[str], Mapping[str, Any]]  # a module's constants, by its name

_UNKNOWN = object()  # which also hides an outer scope's value
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class NotStaticError(Exception):
    pass


def evaluate(node: ast.expr, scope: Scope) -> Any:
    try:
        value = _value(node, scope)
    except (TypeError, ValueError, AttributeError):
        value = _UNKNOWN
    if value is _UNKNOWN or (isinstance(value, str | list) and len(value) > MAX_LENGTH):
        raise NotStaticError(ast.unparse(node)[:60])
    return value


def _value(node: ast.expr, scope: Scope) -> Any:
    def of(inner: ast.expr) -> Any:
        return evaluate(inner, scope)

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return scope.get(name, _UNKNOWN)
        case ast.Attribute(ast.Name("cls" | "self"), name):
            return scope.get(f".{name}", _UNKNOWN)
        case ast.List(items) | ast.Tuple(items):
            parts = (of(i.value) if isinstance(i, ast.Starred) else [of(i)] for i in items)
            return [item for part in parts for item in part]
        case ast.BinOp(left, ast.Add(), right):
            return of(left) + of(right)
        case ast.JoinedStr(parts):
            return "".join(map(of, parts))
        case ast.FormattedValue(inner, -1, None) | ast.Call(ast.Name("str"), [inner]):
            return str(of(inner))
        case ast.Call(ast.Name("try_cached_model" | "list"), [inner]):
            return of(inner)
        case ast.Call(function, [_, default]) if ast.unparse(function) in (
            "os.environ.get",
            "os.getenv",
        ):
            return of(default)
        case ast.Call(ast.Attribute(text, "split"), []):
            return of(text).split()
    return _UNKNOWN


def walk(
    body: list[ast.stmt], scope: Scope, importer: Importer
) -> Iterator[tuple[ast.Call, Scope]]:
    """Each call, with the names as they stand when it is made."""
    definitions = []
    for statement in body:
        if isinstance(statement, _DEFINITIONS):
            definitions.append(statement)
        elif isinstance(statement, ast.With | ast.Try):
            yield from walk(statement.body, scope, importer)
        else:
            is_followed = _follow(statement, after := ChainMap[str, Any]({}, scope), importer)
            if not is_followed:  # a branch or a loop, after which its names may be anything
                scope.update(dict.fromkeys(_changed_in(statement), _UNKNOWN))
            yield from ((node, scope) for node in ast.walk(statement) if isinstance(node, ast.Call))
            scope.update(after.maps[0])
    for definition in definitions:  # they run once the whole body has
        inner = ChainMap[str, Any]({}, scope)
        if isinstance(definition, ast.ClassDef):
            inner.update(_attributes(definition, scope, importer))
        else:
            arguments = (n.arg for n in ast.walk(definition.args) if isinstance(n, ast.arg))
            inner.update(dict.fromkeys(arguments, _UNKNOWN))
        yield from walk(definition.body, inner, importer)


def constants(body: list[ast.stmt], scope: Scope, importer: Importer) -> dict[str, Any]:
    own = ChainMap[str, Any]({}, scope)
    for _ in walk([line for line in body if not isinstance(line, _DEFINITIONS)], own, importer):
        pass
    return dict(own.maps[0])


def _attributes(owner: ast.ClassDef, scope: Scope, importer: Importer) -> dict[str, Any]:
    return {f".{name}": value for name, value in constants(owner.body, scope, importer).items()}


def _follow(statement: ast.stmt, scope: Scope, importer: Importer) -> bool:
    match statement:
        case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
            pass
        case ast.AugAssign(target, ast.Add(), more):
            value = ast.BinOp(target, ast.Add(), more)
        case ast.Expr(ast.Call(ast.Attribute(target, "append" | "extend" as verb), [more])):
            value = ast.BinOp(target, ast.Add(), ast.List([more]) if verb == "append" else more)
        case ast.ImportFrom(str(module), names, 0):
            known = importer(module)
            scope.update({n.asname or n.name: known.get(n.name, _UNKNOWN) for n in names})
            return True
        case _:
            return False
    with suppress(NotStaticError):
        if name := _name_of(target):
            scope[name] = evaluate(value, scope)
            return True
    return False


def _changed_in(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case (
                ast.Call(ast.Attribute(target, "append" | "extend" | "insert" | "remove" | "pop"))
                | ast.Subscript(target, _, ast.Store() | ast.Del())
                | (ast.Name(_, ast.Store()) | ast.Attribute(_, _, ast.Store()) as target)
            ):
                yield _name_of(target)


def _name_of(target: ast.expr) -> str:
    match target:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name("cls" | "self"), name):
            return f".{name}"
    return ""
