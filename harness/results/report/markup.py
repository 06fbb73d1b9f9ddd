"""Escape untrusted text, so that Markdown shows it as it is."""

import re
from collections.abc import Iterable

from harness.core.links import Links

MAX_TABLE_ROWS = 300


def table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    shown, left_out = lines[: MAX_TABLE_ROWS + 2], len(lines) - MAX_TABLE_ROWS - 2
    # A table is split at its bars before code spans are read, so those need a backslash too.
    text = "\n".join(
        f"| {' | '.join(c.replace('|', chr(92) + '|') for c in row)} |" for row in shown
    )
    if left_out > 0:
        text += f"\n\nAnd {left_out} more."
    return text


def prose(text: str) -> str:
    """A word joiner (U+2060) keeps GitHub from turning the text into a mention or a link."""
    escaped = re.sub(
        r"([\\`*_\[\]<>&#~$!])|^([-+=])|(?<=\d)([.)])(?= )", r"\\\g<0>", _one_line(text)
    )
    return re.sub(r"@|:(?=\S)|www", lambda match: f"{match[0]}&#8288;", escaped)


def linked(links: Links) -> str:
    return ", ".join(f"[{label}]({url})" for label, url in links.labelled())


def code(text: str) -> str:
    fence = _fence_for(text, 1)
    return f"{fence} {_one_line(text)} {fence}"


def fenced(text: str) -> str:
    fence = _fence_for(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _fence_for(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _one_line(text: str) -> str:
    return " ".join(text.split())
