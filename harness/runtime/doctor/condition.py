"""A rule's test of one fact, such as `gpu.*.used_gib > {runner.idle_gib}`."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.core.errors import InputError
from harness.runtime.doctor.snapshot import Snapshot, Unknown

_PLACEHOLDER = re.compile(r"\{([\w.*-]+)\}")
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MATCHINGS: dict[str, Callable[[str, str], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "has": operator.contains,
}


@dataclass(frozen=True)
class Condition:
    fact: str
    operator: str = ""  # with none, the fact need only be there
    value: str = ""

    @classmethod
    def parse(cls, text: str) -> "Condition":
        words, operators = text.split(maxsplit=2), [*_MATCHINGS, *_ORDERINGS]
        if len(words) != 1 and (len(words) != 3 or words[1] not in operators):
            raise InputError(f"{text!r} is not FACT or FACT OP VALUE; OP is {' '.join(operators)}")
        condition = cls(*words)
        if condition.operator in _ORDERINGS and not re.match(r"[\d{]", condition.value):
            raise InputError(f"{text!r}: {condition.operator} takes a number or a version")
        return condition

    @property
    def facts(self) -> list[str]:
        return [self.fact, *facts_in(self.value)]

    def holds(self, snapshot: Snapshot, item: str) -> bool | Unknown:
        values = [snapshot.get(name.replace("*", item)) for name in self.facts]
        if None in values:
            return False
        if unknown := next((value for value in values if isinstance(value, Unknown)), None):
            return unknown
        left, right = fill(f"{{{self.fact}}}", snapshot, item), fill(self.value, snapshot, item)
        if self.operator in _ORDERINGS:
            try:
                if isinstance(values[0], str):
                    return _ORDERINGS[self.operator](*_versions(left, right))
                return _ORDERINGS[self.operator](float(left), float(right))
            except ValueError:
                return Unknown(f"{left} cannot be compared with {right}")
        return not self.operator or _MATCHINGS[self.operator](left.casefold(), right.casefold())


def facts_in(template: str) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(template) if name != "*"]


def fill(template: str, snapshot: Snapshot, item: str) -> str:
    def value_of(match: re.Match[str]) -> str:
        if match[1] == "*":
            return item
        return snapshot.show(match[1].replace("*", item))

    return _PLACEHOLDER.sub(value_of, template)


def _versions(*texts: str) -> list[list[int]]:
    """To as many parts as the shorter has: 13.0.2 is neither over nor under 13."""
    parts = [list(map(int, re.split(r"[^\d.]", text)[0].rstrip(".").split("."))) for text in texts]
    return [numbers[: min(map(len, parts))] for numbers in parts]
