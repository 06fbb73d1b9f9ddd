"""Misspelt keys in another project's format, where a key unlike any of ours is no mistake."""

from collections.abc import Collection
from pathlib import Path

from harness.core.errors import InputError


def check_spelling(keys: Collection[str], known: Collection[str], source: Path | str) -> None:
    absent = [name for name in known if name not in keys]
    for key in (key for key in keys if key not in known):
        if meant := next((name for name in absent if _is_typo(key.lower(), name)), None):
            raise InputError(f"{source}: unknown key {key}; did you mean {meant}?")


def _is_typo(typed: str, meant: str) -> bool:
    """At most one letter is added, dropped or changed, or two are swapped."""
    while typed and typed[:1] == meant[:1]:
        typed, meant = typed[1:], meant[1:]
    is_swap = typed[:2] == meant[1::-1] and typed[2:] == meant[2:]
    return is_swap or typed[1:] in (meant, meant[1:]) or typed == meant[1:]
