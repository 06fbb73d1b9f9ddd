"""Where the project is, for the commands that do not ask pytest."""

import subprocess
from contextlib import suppress
from pathlib import Path

_MARKS = ("pytest.ini", "registered")
# Too common a name to go by in the folders above.
_OWN_FOLDERS = ("runners", "signatures", "doctor")


def project_root() -> Path:
    here = Path.cwd()
    if any((here / name).is_dir() for name in _OWN_FOLDERS):
        return here
    marked = (f for f in (here, *here.parents) if any((f / mark).exists() for mark in _MARKS))
    return next(marked, here)


def commit_of(root: Path) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        argv = ["git", "-C", str(root), "rev-parse", "HEAD"]
        return subprocess.check_output(argv, stderr=subprocess.DEVNULL, text=True).strip()
    return None


def commit_holding(file: Path) -> str | None:
    """Only if git tracks it: a virtual environment may lie inside any checkout."""
    with suppress(OSError, subprocess.SubprocessError):
        argv = ["git", "-C", str(file.parent), "ls-files", "--error-unmatch", file.name]
        subprocess.run(argv, capture_output=True, check=True)
        return commit_of(file.parent)
    return None


def as_typed(model: str) -> str:
    """A path on the command line is from the current folder, and one in a test from the root."""
    is_elsewhere = Path(model).exists() and project_root() != Path.cwd()
    return str(Path(model).absolute()) if is_elsewhere else model
