"""Hidden lines by which the bot recognises its own comments and issues."""

import re

FORMAT = 1


def marker(kind: str, *words: str | int) -> str:
    return f"<!-- {' '.join(map(str, ('moe-harness', f'v{FORMAT}', kind, *words)))} -->"


def marked(kind: str, text: str) -> list[tuple[list[str], str]]:
    """The words of each marker of this kind, and the text up to the next.

    A marker has a line to itself. Quoted text never has, so it cannot forge one.
    """
    line = rf"^<!-- moe-harness v{FORMAT} {kind} ([\w -]+) -->\r?$"
    _, *parts = re.split(line, text, flags=re.MULTILINE)
    return [
        (words.split(), rest.strip()) for words, rest in zip(parts[::2], parts[1::2], strict=True)
    ]
