"""The manual's pages, taken apart."""

import re

from support import REPO

PAGES = {
    path.name: path.read_text()
    for path in (REPO / "README.md", REPO / "CONTRIBUTING.md", *sorted(REPO.glob("docs/*.md")))
}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def commands(page):
    """Each use of the command in a code block, with the output that is shown for it."""
    for block in blocks(page, "sh", "console"):
        for step in re.split(r"(?m)^\$ |^(?=moe-harness )", block.replace("\\\n", "")):
            command, *output = step.splitlines() or [""]
            if command.startswith("moe-harness "):
                yield command, [line for line in output if line.strip(". ")]


def rows(page, heading):
    """The cells of the table under a heading."""
    section = PAGES[page].partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| ")][1:]
