"""Which commit a folder or a file belongs to."""

import subprocess
from contextlib import suppress
from pathlib import Path


def commit_of(root: Path) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        argv = ["git", "-C", str(root), "rev-parse", "HEAD"]
        return subprocess.check_output(argv, stderr=subprocess.DEVNULL, text=True).strip()
    return None


def commit_holding(file: Path) -> str | None:
    """None unless git tracks the file, since a virtual environment can be inside any checkout."""
    with suppress(OSError, subprocess.SubprocessError):
        argv = ["git", "-C", str(file.parent), "ls-files", "--error-unmatch", file.name]
        subprocess.run(argv, capture_output=True, check=True)
        return commit_of(file.parent)
    return None
