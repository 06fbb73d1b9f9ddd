"""Rules about hosts. See docs/doctor.md for their TOML."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from harness.core.errors import InputError, suggest
from harness.core.files import convert, read_toml
from harness.runtime.doctor.condition import Condition, facts_in
from harness.runtime.doctor.snapshot import catalogue, is_listed

# What a launch may have. A rule affects those that have all of the traits that it lists.
Trait = Literal[
    "gpu",
    "real",
    "all-gpus",
    "multi-rank",
    "multi-node",
    "deepep",
    "mscclpp",
    "registered",
    "mooncake",
    "nixl",
]
TRANSFER_BACKENDS: tuple[Trait, ...] = ("mooncake", "nixl")
Certainty = Literal["established", "likely", "unconfirmed"]


class HostRule(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, dict=True):
    id: str
    severity: Literal["error", "warning", "info", "off"]
    message: str
    remedy: str
    source: str
    certainty: Certainty = "established"
    when: list[str] = []
    unless: list[str] = []
    differs: list[str] = []
    show: list[str] = []
    affects: list[Trait] = []
    explains: list[str] = []  # categories and signatures

    def __post_init__(self) -> None:
        if not self.when and not self.differs:
            raise InputError("a rule needs `when` or `differs`")
        named = [name for c in (*self.conditions, *self.exceptions) for name in c.facts]
        named += [*self.show, *facts_in(self.message + self.remedy)]
        for name in (*named, *(name for name in self.differs if name != "*")):
            if not any(is_listed(name, group) for group in catalogue()):
                known = [name for group in catalogue().values() for name in group]
                raise InputError(f"no fact is named {name}; {suggest(name, known)}")

    @cached_property
    def conditions(self) -> list[Condition]:
        return list(map(Condition.parse, self.when))

    @cached_property
    def exceptions(self) -> list[Condition]:
        return list(map(Condition.parse, self.unless))


class _RuleFile(msgspec.Struct, forbid_unknown_fields=True):
    rule: list[dict[str, Any]]
    format: Literal[1] = 1


def load_rules(root: Path) -> list[HostRule]:
    """The shipped rules, with those in the project's doctor/ laid over them key by key."""
    tables: dict[str, dict[str, Any]] = {}
    rules = {}
    for folder in (Path(__file__).with_name("rules"), root / "doctor"):
        for file in sorted(folder.glob("*.[tT][oO][mM][lL]")):
            for table in convert(read_toml(file), _RuleFile, file).rule:
                name = str(table.get("id", "a rule"))
                tables[name] = tables.get(name, {}) | table
                rules[name] = convert(tables[name], HostRule, f"{file}: {name}")
    return [rule for rule in rules.values() if rule.severity != "off"]
