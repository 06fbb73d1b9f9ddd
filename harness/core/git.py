"""What git says of a folder or a file."""

import subprocess
from contextlib import suppress
from pathlib import Path


def ask_git(folder: Path, *args: str) -> str:
    """Empty if git fails, or is not installed."""
    with suppress(OSError, subprocess.SubprocessError):
        argv = ["git", "-C", str(folder), *args]
        return subprocess.check_output(argv, stderr=subprocess.DEVNULL, errors="replace").strip()
    return ""


def commit_of(root: Path) -> str | None:
    return ask_git(root, "rev-parse", "HEAD") or None


def commit_holding(file: Path) -> str | None:
    """None unless git tracks the file, since a virtual environment can be inside any checkout."""
    if ask_git(file.parent, "ls-files", "--error-unmatch", file.name):
        return commit_of(file.parent)
    return None
