import os
import textwrap

from harness.suites.scaffold.project import Outcome

WIDTH = 100


def describe_outcome(outcome: Outcome) -> str:
    files = [f"  wrote  {name}" for name in outcome.written]
    files += [f"  kept   {name}" for name in outcome.kept]
    if not outcome.written:
        files.append("Nothing was missing.")
    parts = [
        [f"The project in {outcome.root}, for the runner {outcome.runner}:", *files],
        [_wrapped(note) for note in outcome.notes],
        ["Next:", *(f"  {command}" for command in outcome.next)],
    ]
    text = "\n\n".join("\n".join(lines) for lines in parts if lines)
    return os.fsencode(text).decode(errors="backslashreplace")  # a folder's name may not be UTF-8


def _wrapped(note: str) -> str:
    """Paths and names stay whole, so that they can be copied."""
    return textwrap.fill(
        f"- {note}", WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
