"""What kind of repository a folder is in."""

import subprocess
from contextlib import suppress
from pathlib import Path

_USUAL_BRANCHES = ("main", "master")


def is_sglang_checkout(folder: Path) -> bool:
    marks = ("test/run_suite.py", "python/sglang/__init__.py")
    return any((folder / mark).is_file() for mark in marks)


def top_of_repository(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def default_branch(root: Path) -> str:
    """The remote's if git knows it, or else one with a usual name, or else the current one."""
    if remote := _git(root, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("refs/remotes/origin/")
    for name in _USUAL_BRANCHES:
        if _git(root, "show-ref", f"refs/heads/{name}", f"refs/remotes/origin/{name}"):
            return name
    return _git(root, "branch", "--show-current") or _USUAL_BRANCHES[0]


def is_ignored(root: Path, name: str) -> bool:
    return bool(_git(root, "check-ignore", name))


def _git(root: Path, *args: str) -> str:
    """Empty if git fails, or is not installed."""
    with suppress(OSError, subprocess.SubprocessError):
        argv = ["git", "-C", str(root), *args]
        output = subprocess.check_output(argv, stderr=subprocess.DEVNULL)
        return output.decode(errors="replace").strip()
    return ""
