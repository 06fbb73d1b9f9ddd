"""The flags that some supported release of SGLang takes, and what a shortened one stands for."""

from difflib import get_close_matches
from functools import cache
from pathlib import Path

# Allows for two typos in a long name, and one in a short one.
_LIKENESS = 0.88


@cache
def known_flags() -> frozenset[str]:
    return frozenset(Path(__file__).with_name("known_flags.txt").read_text().split())


@cache
def meanings_of(flag: str) -> list[str]:
    """The flags that `flag` could stand for. SGLang accepts any prefix that fits only one."""
    if flag in known_flags():
        return [flag]
    return sorted(name for name in known_flags() if name.startswith(flag))


def full_name(flag: str) -> str:
    meanings = meanings_of(flag)
    return meanings[0] if len(meanings) == 1 else flag


def misspelling(flag: str) -> str | None:
    """What to say of an unknown flag that is much like a known one."""
    if meanings_of(flag):
        return None
    typed = flag.lower().replace("_", "-")
    if close := get_close_matches(typed, known_flags(), n=1, cutoff=_LIKENESS):
        return f"SGLang has no flag {flag}; did you mean {close[0]}?"
    return None
