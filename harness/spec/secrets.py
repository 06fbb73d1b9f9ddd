"""Keep secrets out of evidence and reports."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from harness.spec.flags import Flags

HIDDEN = "<hidden>"

# Whole words, so that MAX_TOKENS and TOKENIZERS_PARALLELISM are no secrets.
_SECRET_NAME = re.compile(
    r"(^|[_-])(\w*SECRET|\w*PASSWORD|PASSWD|PASS|PASSPHRASE|[A-Z]*TOKEN|(API|ACCESS)?KEY"
    r"|CREDENTIALS?|AUTH|PAT|COOKIE|DSN|WEBHOOK)($|[_-])",
    re.IGNORECASE,
)
# SSH_AUTH_SOCK and HF_TOKEN_PATH say where a secret is, not what.
_POINTER_NAME = re.compile(r"[_-](PATH|FILE|DIR|SOCK)$", re.IGNORECASE)
# A short number under any other such name is a setting, as in MAX_TOKEN_NUM=32768.
_SURELY_SECRET_NAME = re.compile(r"(API[_-]?KEY|PASSWORD|SECRET)$", re.IGNORECASE)
_HARMLESS_VALUE = re.compile(r"[\d.]{0,7}|true|false|yes|none|auto", re.IGNORECASE)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)")
# Hiding a shorter text wherever it occurs would shred a log.
_MIN_LENGTH = 4
_MIN_END_LENGTH = 8


@dataclass(frozen=True)
class Secrets:
    values: tuple[str, ...] = ()

    @classmethod
    def among(cls, *settings: Mapping[str, str] | Flags) -> "Secrets":
        """The secret values in environments and flags."""
        found: set[str] = set()
        for table in settings:
            for name, value in table.items():
                found.update(_secrets_in(name, [value] if isinstance(value, str) else value))
        return cls().beside(cls(tuple(found)))

    def beside(self, other: "Secrets") -> "Secrets":
        # Longest first, in case one holds another.
        return Secrets(tuple(sorted({*self.values, *other.values}, key=len, reverse=True)))

    def hide(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, HIDDEN)
            # pytest shortens a long value to its two ends, with dots between them.
            for length in range(len(value) - 1, _MIN_END_LENGTH - 1, -1) if "..." in text else ():
                text = text.replace(f"{value[:length]}...", f"{HIDDEN}...")
                text = text.replace(f"...{value[-length:]}", f"...{HIDDEN}")
        return text

    def hide_within(self, data: object) -> object:
        """Before it becomes JSON, whose escapes would disguise a secret."""
        if isinstance(data, Mapping):
            return {key: self.hide_within(value) for key, value in data.items()}
        if isinstance(data, list):
            return list(map(self.hide_within, data))
        return self.hide(data) if isinstance(data, str) else data


def _secrets_in(name: str, values: Iterable[str]) -> Iterator[str]:
    is_secret = _SECRET_NAME.search(name) and not _POINTER_NAME.search(name)
    for value in values:
        is_pin = value.isdigit() and _SURELY_SECRET_NAME.search(name)
        parts = [value] if is_secret and (is_pin or not _HARMLESS_VALUE.fullmatch(value)) else []
        parts += _URL_CREDENTIALS.findall(value)
        yield from (part for part in parts if len(part) >= _MIN_LENGTH)
