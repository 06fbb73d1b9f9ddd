"""Respell flags for the installed version of SGLang."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
from packaging.version import Version

from harness.core.files import convert, in_any_case, read_toml
from harness.core.flags import Flags, parse_flags


class SpellingRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    flag: str
    write: list[str]
    since: str = "0"
    before: str = "9999"

    def __post_init__(self) -> None:
        # msgspec turns their errors into ones that name the rule.
        Version(self.since), Version(self.before), parse_flags([self.flag, *self.write])


class _SpellingFile(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1] = 1
    rule: list[SpellingRule] = []


@dataclass(frozen=True)
class Spelling:
    rules: dict[str, SpellingRule]  # by flag

    @classmethod
    def load(cls, root: Path, version: Version) -> "Spelling":
        files = [Path(__file__).with_name("sglang.toml"), in_any_case(root / "engines/sglang.toml")]
        rules = (
            rule
            for path in files
            if path.exists()
            for rule in convert(read_toml(path), _SpellingFile, path).rule
        )
        return cls({r.flag: r for r in rules if Version(r.since) <= version < Version(r.before)})

    def apply(self, flags: Flags) -> Flags:
        respelt: Flags = {}
        for name, values in flags.items():
            if name not in self.rules:
                respelt[name] = values
                continue
            for new_name, template in parse_flags(self.rules[name].write).items():
                respelt[new_name] = values if template == ("{}",) else template
        return respelt
