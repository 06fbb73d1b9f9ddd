"""CI_PERMISSIONS.json, in SGLang's format, and what it lets a person do."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec

from harness.core.errors import InputError, suggest
from harness.core.files import convert
from harness.core.typos import check_spelling

PERMISSIONS_FILE = ".github/CI_PERMISSIONS.json"
MAX_COOLDOWN_MINUTES = 120

_UNUSED_KEYS = ("reason", "can_rerun_stage", "can_rerun_test")


class Rights(msgspec.Struct, frozen=True):
    can_tag_run_ci_label: bool = False
    can_rerun_failed_ci: bool = False
    cooldown_interval_minutes: Annotated[float, msgspec.Meta(ge=0)] = MAX_COOLDOWN_MINUTES

    @property
    def cooldown_minutes(self) -> float:
        return min(self.cooldown_interval_minutes, MAX_COOLDOWN_MINUTES)

    @property
    def can_rerun_tests(self) -> bool:
        """Single tests are not throttled, so they are for those who have no cooldown anyway."""
        return self.cooldown_minutes == 0

    def granted(self) -> dict[str, bool | float]:
        return {
            "tag": self.can_tag_run_ci_label,
            "rerun_failed": self.can_rerun_failed_ci,
            "rerun_tests": self.can_rerun_tests,
            "cooldown_minutes": round(self.cooldown_minutes),
        }


# Someone with write access can start any workflow by hand.
WRITER = Rights(True, True, 0)


class Permissions:
    def __init__(self, content: bytes, source: str) -> None:
        try:
            table = json.loads(content, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{source}: not valid JSON: {error}") from None
        if not isinstance(table, dict):
            raise InputError(f"{source}: expected an object with an entry for each login")
        self._source = source
        self._table: dict[str, Any] = {_folded(login): entry for login, entry in table.items()}
        self.by_login = {
            _folded(login): convert(entry, Rights, f"{source}: {login!r}")
            for login, entry in table.items()
        }

    def of(self, login: str) -> Rights:
        """A typo in one person's entry stops only that person's commands."""
        entry = self._table.get(_folded(login), {})
        check_spelling(entry, Rights.__struct_fields__, f"{self._source}: {login!r}")
        return self.by_login.get(_folded(login), Rights())

    def unknown_keys(self) -> Iterator[str]:
        """The bot itself ignores these unless they are typos, since SGLang may add keys."""
        for login, entry in self._table.items():
            for key in sorted(entry.keys() - {*Rights.__struct_fields__, *_UNUSED_KEYS}):
                yield f"{login!r}: unknown key {key!r}; {suggest(key, Rights.__struct_fields__)}"


def _without_repeats(pairs: list[tuple[str, object]]) -> Mapping[str, object]:
    seen = set()
    for key, _ in pairs:
        if _folded(key) in seen:
            raise ValueError(f"{key!r} appears twice")
        seen.add(_folded(key))
    return dict(pairs)


def _folded(login: str) -> str:
    return login.strip().removeprefix("@").lower()
