import os

from harness.core.wrapping import wrap
from harness.suites.scaffold.project import Outcome


def describe_outcome(outcome: Outcome) -> str:
    files = [f"  wrote  {name}" for name in outcome.written]
    files += [f"  kept   {name}" for name in outcome.kept]
    if not outcome.written:
        files.append("Nothing was missing.")
    parts = [
        [f"The project in {outcome.root}, for the runner {outcome.runner}:", *files],
        [line for note in outcome.notes for line in wrap(f"- {note}")],
        ["Next:", *(f"  {command}" for command in outcome.next)],
    ]
    text = "\n\n".join("\n".join(lines) for lines in parts if lines)
    return os.fsencode(text).decode(errors="backslashreplace")  # a folder's name may not be UTF-8
