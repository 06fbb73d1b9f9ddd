from collections.abc import Sequence
from difflib import get_close_matches

from harness.core.errors import HarnessError
from harness.results.report.markup import code
from harness.results.runs.visible import visible


class RefusalError(HarnessError):
    """Why the bot will not do something, in Markdown."""


def quoted(text: str, limit: int = 200) -> str:
    """Someone else's text, as a code span of bounded length."""
    text = visible(text)
    if len(text) > limit:
        text = f"{text[:limit]}..."
    return code(text)


def unknown_name(kind: str, name: str, known: Sequence[str]) -> RefusalError:
    choices = sorted(set(filter(None, known)))
    if close := get_close_matches(name, choices, n=1, cutoff=0.8):
        hint = f"Did you mean {quoted(close[0])}?"
    elif choices:
        hint = f"Choose from {some_of(choices)}."
    else:
        hint = "There is none."
    return RefusalError(f"No {kind} here is named {quoted(name)}. {hint}")


def some_of(names: Sequence[str], limit: int = 8) -> str:
    text = ", ".join(map(quoted, names[:limit]))
    if len(names) > limit:
        text += f" and {len(names) - limit} more"
    return text
