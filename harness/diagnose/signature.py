"""Signatures: what a line of a log means. See docs/failures.md for their TOML."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal, get_args

import msgspec

from harness.core.errors import InputError, suggest
from harness.core.files import convert, read_toml
from harness.core.records import CATEGORIES
from harness.diagnose.keywords import keywords_of

MIN_KEYWORD_LENGTH = 4

# The roles of a failure, strongest first.
FailureRole = Literal[
    "observed",
    "root",
    "cause",
    "timeout",
    "verdict",
    "error",
    "death",
    "secondary",
    "record",
    "fallout",
]
PhaseRole = Literal["launch", "ready", "listening", "shutdown", "tests-begin", "tests-passed"]
ProgressRole = Literal["progress", "reply"]
Role = (
    FailureRole | Literal["support", "harmless", "warning", "quotation"] | ProgressRole | PhaseRole
)
EXCUSES = ("harmless", "warning", "quotation")
PHASES = get_args(PhaseRole)
PROGRESS = get_args(ProgressRole)
STRENGTH = {role: n for n, role in enumerate(get_args(FailureRole))}


class Signature(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, dict=True, eq=False):
    id: str
    match: str | list[str]
    source: str
    example: str | list[str]
    category: str = ""
    role: Role = "cause"
    summary: str | list[str] = ""
    advice: str | list[str] = ""
    facts: list[str] = []
    within: list[str] = []
    statement: str = ""
    # If given, the shape decides, and `match` only says where to look.
    shape: Literal["traceback", "record"] | None = None
    blames: Literal["reporter", "peer", "nobody"] = "reporter"
    fatal: bool = False
    retry: bool = False
    site: bool = False
    order: ClassVar[int] = 0  # among all that are loaded
    is_own: ClassVar[bool] = False  # the project's, and not a shipped one

    def __post_init__(self) -> None:
        if (self.role in STRENGTH or self.role == "support") and self.category not in CATEGORIES:
            raise InputError(f"{self.id}: bad category; {suggest(self.category, CATEGORIES)}")
        if not (self.match and self.example and self.source):
            raise InputError(f"{self.id}: match, example and source cannot be empty")

    @cached_property
    def patterns(self) -> list[re.Pattern[str]]:
        return [re.compile(text) for text in as_list(self.match)]

    @cached_property
    def fact_patterns(self) -> list[re.Pattern[str]]:
        return [re.compile(text) for text in self.facts]

    def search(self, text: str) -> re.Match[str] | None:
        return next(filter(None, (pattern.search(text) for pattern in self.patterns)), None)

    def is_at(self, text: bytes, end: int) -> bool:
        """For the short patterns that mark a server's phases and progress."""
        around = text[max(end - 80, 0) : end + 80].decode(errors="replace")
        return any(pattern.search(around) for pattern in self.patterns)


class _SignatureFile(msgspec.Struct, forbid_unknown_fields=True):
    signature: list[Signature]
    format: Literal[1] = 1


def as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def load_signatures(own: Iterable[Path] = ()) -> list[Signature]:
    """The user's files and folders, then the shipped ones. An id that is taken is replaced."""
    signatures: dict[str, Signature] = {}
    for path in own:
        for file in _toml_files(path):
            for signature in _read(file):
                check_signature(signature, file)
                vars(signature)["is_own"] = True
                if signatures.setdefault(signature.id, signature) is not signature:
                    raise InputError(f"{file}: two signatures have the id {signature.id}")
    for file in sorted(Path(__file__).with_name("signatures").glob("*.toml")):
        for signature in _read(file):
            signatures.setdefault(signature.id, signature)
    for order, signature in enumerate(signatures.values()):
        vars(signature)["order"] = order
    return list(signatures.values())


def check_signature(signature: Signature, file: Path) -> None:
    try:
        signature.patterns, signature.fact_patterns  # noqa: B018 (compiles them)
        re.compile(signature.statement)
        missed = [
            text
            for text in as_list(signature.example)
            if not any(map(signature.search, text.splitlines()))
        ]
    except re.error as error:
        raise InputError(f"{file}: {signature.id}: bad pattern: {error}") from None
    shortest = min(len(word) for text in as_list(signature.match) for word in keywords_of(text))
    # Excuses are only ever looked for in single lines, where a common keyword costs nothing.
    if shortest < (1 if signature.role in EXCUSES else MIN_KEYWORD_LENGTH):
        raise InputError(
            f"{file}: {signature.id}: each branch of a match needs {MIN_KEYWORD_LENGTH} or more "
            "literal characters in a row"
        )
    if missed:
        raise InputError(f"{file}: {signature.id} does not match its example {missed[0]!r}")


def _toml_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(path.glob("*.[tT][oO][mM][lL]"))
    return [path]


def _read(file: Path) -> list[Signature]:
    return convert(read_toml(file), _SignatureFile, file).signature
