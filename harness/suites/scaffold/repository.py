"""What kind of repository a folder is in."""

from pathlib import Path

from harness.core.git import ask_git

_USUAL_BRANCHES = ("main", "master")


def is_sglang_checkout(folder: Path) -> bool:
    marks = ("test/run_suite.py", "python/sglang/__init__.py")
    return any((folder / mark).is_file() for mark in marks)


def top_of_repository(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def default_branch(root: Path) -> str:
    """The remote's if git knows it, or else one with a usual name, or else the current one."""
    if remote := ask_git(root, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("refs/remotes/origin/")
    for name in _USUAL_BRANCHES:
        if ask_git(root, "show-ref", f"refs/heads/{name}", f"refs/remotes/origin/{name}"):
            return name
    return ask_git(root, "branch", "--show-current") or _USUAL_BRANCHES[0]


def is_ignored(root: Path, name: str) -> bool:
    return bool(ask_git(root, "check-ignore", name))
