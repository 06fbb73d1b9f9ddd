"""The engine's git repository."""

import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from harness.core.errors import InputError

_OPERATIONS = {
    "BISECT_START": "a bisection; `git bisect reset` ends it",
    "MERGE_HEAD": "a merge; finish it first",
    "CHERRY_PICK_HEAD": "a cherry-pick; finish it first",
    "REVERT_HEAD": "a revert; finish it first",
    "rebase-merge": "a rebase; finish it first",
    "rebase-apply": "a rebase; finish it first",
}


class Checkout:
    def __init__(self, path: Path) -> None:
        self.path = path

    def git(self, *args: str) -> str:
        done = self._run(*args)
        if done.returncode:
            raise InputError(f"{self.path}: git {args[0]}: {' '.join(done.stderr.split())}")
        return done.stdout.removesuffix("\n")

    def root(self) -> Path:
        return Path(self.git("rev-parse", "--show-toplevel"))

    def commit(self, revision: str) -> str:
        done = self._run("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        if done.returncode:
            raise InputError(f"{self.path} has no commit {revision}")
        return done.stdout.strip()

    def is_ancestor(self, older: str, newer: str) -> bool:
        return not self._run("merge-base", "--is-ancestor", older, newer).returncode

    def describe(self, commit: str) -> str:
        return self.git("log", "-1", "--no-show-signature", "--format=%h %s", commit)

    def candidates(self) -> list[str]:
        """The commits that may still be the first bad one."""
        return self.git("rev-list", "refs/bisect/bad", "--not", "--glob=refs/bisect/good-*").split()

    def undo_changes(self, good: str, bad: str, keep_in: Path) -> None:
        """Move aside what would block the next checkout. It is kept, since it may be the user's."""
        changed = self._files("diff", "--name-only", "--no-renames", "HEAD")
        edited = [file for file in changed if (self.path / file).is_file()]
        in_the_way = self._files_in_the_way(good, bad)
        if edited or in_the_way:
            keep_in.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix=f"{self.commit('HEAD')[:10]}-", dir=keep_in))
            for file in (*edited, *in_the_way):
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.path / file, folder / file)
        self.git("reset", "--quiet", "--hard")

    @contextmanager
    def bisecting(self, good: str, bad: str, keep_in: Path) -> Iterator[None]:
        """Ends on the branch where it began, whatever happens."""
        self._check_nothing_can_be_lost(good, bad)
        # git knows only one bit of a file's mode, and may be told to overlook that too.
        tracked = (self.path / file for file in self._files("ls-files"))
        modes = {path: path.lstat().st_mode for path in tracked if path.is_file()}
        self.git("bisect", "start")
        start = self._git_path("BISECT_START").read_text().strip()
        try:
            yield
        finally:
            self.undo_changes(good, bad, keep_in)
            self.git("checkout", "--quiet", "--force", start, "--")
            self.git("bisect", "reset")
            for path, mode in modes.items():
                if path.is_file() and path.lstat().st_mode != mode:
                    path.chmod(stat.S_IMODE(mode))

    def _check_nothing_can_be_lost(self, good: str, bad: str) -> None:
        for name, operation in _OPERATIONS.items():
            if self._git_path(name).exists():
                raise InputError(f"{self.path} is in {operation}")
        if self.git("status", "--porcelain", "--untracked-files=no"):
            raise InputError(f"{self.path} has uncommitted changes; commit or stash them")
        for entry in self._files("ls-files", "-v"):
            tag, file = entry.split(" ", 1)
            # A sparse checkout marks the files that it leaves out in the same way.
            if tag.islower() or (tag == "S" and os.path.lexists(self.path / file)):
                mark = "skip-worktree" if tag in "Ss" else "assume-unchanged"
                raise InputError(
                    f"{self.path / file} is marked --{mark}, so git would not notice its edits; "
                    f"`git update-index --no-{mark}` takes the mark off"
                )
        for file in self._files_in_the_way(good, bad):
            raise InputError(
                f"{self.path / file} is untracked here, and another commit would replace it; "
                "move it"
            )

    def _files_in_the_way(self, good: str, bad: str) -> list[str]:
        """Untracked or ignored now, where some commit of the search has a file or a folder."""
        come_and_go = "--diff-filter=ADT", "--no-renames", "--name-only"
        contested = set(self._files("log", "-m", "--format=", *come_and_go, f"{good}..{bad}"))
        for start in filter(None, ("HEAD", self._start())):
            contested.update(self._files("diff", *come_and_go, good, start))
        folders = {folder for file in contested for folder in _folders_of(file)}
        untracked = (file.rstrip("/") for file in self._files("ls-files", "--others"))
        return [
            file
            for file in untracked
            if file in folders or not contested.isdisjoint([file, *_folders_of(file)])
        ]

    def _start(self) -> str | None:
        """Where a bisection began, and will end."""
        file = self._git_path("BISECT_START")
        if not file.exists():
            return None
        return self.commit(file.read_text().strip())

    def _git_path(self, name: str) -> Path:
        return self.path / self.git("rev-parse", "--git-path", name)

    def _files(self, command: str, *args: str) -> list[str]:
        return [file for file in self.git(command, "-z", *args).split("\0") if file]

    def _run(self, *args: str) -> subprocess.CompletedProcess[str]:
        # A reset that went into submodules would undo edits there.
        argv = ["git", "-C", str(self.path), "-c", "submodule.recurse=false", *args]
        return subprocess.run(argv, capture_output=True, text=True, errors="surrogateescape")


def _folders_of(file: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(file).parents[:-1]]
