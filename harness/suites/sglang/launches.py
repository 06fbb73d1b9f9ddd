"""The servers that one of SGLang's files starts, as far as its text tells."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from harness.core.errors import InputError
from harness.core.flags import Flags, parse_flags
from harness.suites.sglang.registration import parse
from harness.suites.sglang.static_values import NotStaticError, Scope, constants, evaluate, walk

# Their parameters, in order.
_LAUNCHERS = {
    "ModelLaunchSettings": ("model_path", "tp_size", "extra_args", "env", "variant"),
    "popen_launch_server": ("model", "base_url", "timeout", "api_key", "other_args"),
}
_ALIASES = {"model_path": "model", "extra_args": "args", "other_args": "args"}
_NEEDED = ("model", "args", "tp_size")
_OTHER_LAUNCHERS = ("popen_launch_pd_server", "Engine", "SRTRunner")


@dataclass(frozen=True)
class StaticLaunch:
    line: int
    name: str | None
    model: str
    flags: Flags
    env: dict[str, str]  # only the variables that the call itself spells out


@dataclass(frozen=True)
class Unread:
    line: int
    reason: str


def launches_in(tree: ast.Module, root: Path) -> Iterator[StaticLaunch | Unread]:
    for line in tree.body:
        if isinstance(line, ast.ImportFrom) and ".server_fixtures" in (line.module or ""):
            yield Unread(line.lineno, "a base class starts its server")
    for call, scope in walk(tree.body, {}, lambda module: _constants_of(root, module)):
        name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
        try:
            if name in _LAUNCHERS:
                yield _launch(call, _LAUNCHERS[name], scope)
            elif name in _OTHER_LAUNCHERS:
                yield Unread(call.lineno, f"it starts the engine through {name}")
        except NotStaticError as error:
            yield Unread(call.lineno, f"`{error}` is known only when it runs")
        except InputError as error:
            yield Unread(call.lineno, str(error))


def _launch(call: ast.Call, parameters: tuple[str, ...], scope: Scope) -> StaticLaunch:
    nodes = dict(zip(parameters, call.args, strict=False))
    for keyword in call.keywords:
        if keyword.arg is None:
            raise NotStaticError(ast.unparse(keyword))
        nodes[keyword.arg] = keyword.value
    nodes = {_ALIASES.get(name, name): node for name, node in nodes.items()}
    values = {name: evaluate(nodes[name], scope) for name in _NEEDED if name in nodes}
    model, args = values.get("model"), values.get("args") or []
    if not isinstance(model, str) or not isinstance(args, list):
        raise NotStaticError(ast.unparse(call.func))
    flags = parse_flags(list(map(str, args)))
    if values.get("tp_size", 1) != 1 and "--tp" not in args:
        flags["--tp"] = (str(values["tp_size"]),)
    name = getattr(nodes.get("variant"), "value", None)
    env = _variables(nodes.get("env"), scope)
    return StaticLaunch(call.lineno, name if isinstance(name, str) else None, model, flags, env)


def _variables(node: ast.expr | None, scope: Scope) -> dict[str, str]:
    variables = {}
    for key, value in zip(node.keys, node.values, strict=True) if type(node) is ast.Dict else ():
        with suppress(NotStaticError):
            if key:  # else it is a **mapping
                variables[str(evaluate(key, scope))] = str(evaluate(value, scope))
    return variables


@cache
def _constants_of(root: Path, module: str) -> Mapping[str, Any]:
    """Model names are often constants of the checkout's own test helpers."""
    file = root / "python" / f"{module.replace('.', '/')}.py"
    if not module.startswith("sglang.test.") or not file.is_file():
        return {}
    try:
        return constants(parse(file.read_bytes(), module).body, {}, lambda module: {})
    except InputError:
        return {}
