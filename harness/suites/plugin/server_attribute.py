"""Tell from a class's code whether it expects to be given `self.server`.

Test ids are fixed at collection, so this cannot wait for the attribute's first use.
"""

import dis
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from types import CodeType, FunctionType

NAME = "server"

# As in `setattr(cls, "server", ...)` and `patch.object(cls, "server", ...)`.
_SETTERS = frozenset({"setattr", "object"})
# Where decorators and descriptors keep the function that they stand for.
_WRAPPED = ("__wrapped__", "__func__", "func")


def expects_server(cls: type, fixtures: Iterable[object] = ()) -> bool:
    """Whether a method reads the attribute, and nothing of the user's own provides it."""
    if any(NAME in vars(base) for base in cls.__mro__):
        return False
    methods = _functions_in(_members(cls))
    if not any(_method_reads(method.__code__) for method in methods):
        return False
    helpers = [helper for method in methods for helper in _globals_named(method)]
    others = _functions_in([*helpers, *fixtures])
    return not any(_assigns(function.__code__) for function in methods | others)


def _members(cls: type) -> Iterator[object]:
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] not in ("builtins", "unittest"):
            yield from vars(base).values()


def _functions_in(values: Iterable[object]) -> set[FunctionType]:
    """With those that they wrap or close over, which is also how a fixture holds `setUpModule`."""
    functions: set[FunctionType] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, FunctionType):
            if value in functions:
                continue
            functions.add(value)
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # the variable has no value yet
                    pending.append(cell.cell_contents)
        # Not any object, since a mock has every attribute, without end.
        if isinstance(value, FunctionType) or inspect.ismethoddescriptor(value):
            pending += [getattr(value, name) for name in _WRAPPED if hasattr(value, name)]
        elif isinstance(value, property):
            pending.append(value.fget)
    return functions


def _globals_named(function: FunctionType) -> Iterator[object]:
    for code in _with_nested(function.__code__):
        yield from map(function.__globals__.get, code.co_names)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _method_reads(code: CodeType) -> bool:
    return code.co_argcount > 0 and _reads(code, code.co_varnames[0])


def _reads(code: CodeType, owner: str) -> bool:
    if NAME in code.co_names:
        steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
        for first, second in pairwise(steps):
            if second.opname == "LOAD_ATTR" and second.argval == NAME and _loads(first, owner):
                return True
    # A nested class, such as an HTTP handler, has a `self` of its own, which is not a free one.
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return any(_reads(each, owner) for each in nested if owner in each.co_freevars)


def _loads(step: dis.Instruction, variable: str) -> bool:
    if "LOAD_FAST" not in step.opname and step.opname != "LOAD_DEREF":
        return False
    if isinstance(step.argval, tuple):  # Python 3.13 joins two steps into one
        return bool(step.argval[-1] == variable)
    return bool(step.argval == variable)


def _assigns(outer: CodeType) -> bool:
    """On any object: a class is better left without the server than given one it never had."""
    for code in _with_nested(outer):
        if NAME in code.co_consts and _SETTERS.intersection(code.co_names):
            return True
        if NAME in code.co_names:
            steps = dis.get_instructions(code)
            if any(step.opname == "STORE_ATTR" and step.argval == NAME for step in steps):
                return True
    return False
