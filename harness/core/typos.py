"""Find misspelt keys in another project's format, where other unknown keys are allowed."""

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
    from rapidfuzz.distance import OSA  # takes 25 ms to import, and most commands never get here

    return OSA.distance(typed, meant) <= 1
