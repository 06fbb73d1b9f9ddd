"""Tell SGLang's files from the harness's by their text, since importing them needs SGLang."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness.core.errors import InputError
from harness.core.files import read_bytes
from harness.suites.sglang.registration import CALL, FileRegistration, read_registrations

MAX_SOURCE_MIB = 16
# In a checkout. The last two are from before the kernels' tests moved.
FOLDERS = (
    "test/registered",
    "python/sglang/jit_kernel/tests",
    "python/sglang/jit_kernel/benchmark",
)

_SELECTOR = re.compile(r"(?<=\.py)(?:::|\[)")
_NEVER_TESTS = ("conftest.py", "__init__.py")
_USES_HARNESS = re.compile(
    rb"^(from|import) harness\b|^pytestmark = [(\[]?\s*[\w.]*register\(", re.MULTILINE
)


@dataclass
class SglangTree:
    root: Path  # what the files' ids are relative to
    sources: dict[str, bytes] = field(default_factory=dict)  # of SGLang's files, by id
    unregistered: list[str] = field(default_factory=list)
    # Of the files that were named only as FILE[SELECTOR].
    selectors: dict[str, list[str]] = field(default_factory=dict)
    named_strays: list[str] = field(default_factory=list)  # named, but of neither kind
    misplaced: list[str] = field(default_factory=list)  # pytest files where run_suite.py looks
    has_pytest_files: bool = True
    pytest_args: list[str] = field(default_factory=list)

    @property
    def working_folder(self) -> Path:
        """Where a file runs: in a checkout, as in SGLang's workflows."""
        if (self.root / FOLDERS[0]).is_dir():
            return self.root / "test"
        return self.root

    @cached_property
    def registrations(self) -> list[FileRegistration]:
        return [r for file, text in self.sources.items() for r in read_registrations(text, file)]


def scan(paths: Sequence[str]) -> SglangTree:
    """`paths` may hold launch ids. If none of the files is SGLang's, all is left to pytest."""
    named = [(arg, Path(os.path.normpath(Path.cwd() / _SELECTOR.split(arg)[0]))) for arg in paths]
    first = named[0][1] if named else Path.cwd()
    tree, pytest_files, named_whole = SglangTree(_root_of(first)), [], set()
    has_run_suite = (tree.root / "test/run_suite.py").is_file()
    for arg, start in named or [("", tree.root)]:
        for path in _python_files(start, is_default=not arg):
            source, id = read_bytes(path, MAX_SOURCE_MIB), os.path.relpath(path, tree.root)
            if _USES_HARNESS.search(source):
                pytest_files.append(arg if path == start else str(path))
                if has_run_suite and id.startswith(f"{FOLDERS[0]}/"):
                    tree.misplaced.append(id)
            elif CALL.search(source):
                tree.sources[id] = source
                if selector := _selector_in(arg):
                    tree.selectors.setdefault(id, []).append(selector)
                else:
                    named_whole.add(id)
            elif id.startswith((FOLDERS[0], "registered/")):
                tree.unregistered.append(id)
    if not tree.sources:
        pytest_args = list(paths) or _outside_registered(pytest_files)
        return SglangTree(tree.root, misplaced=tree.misplaced, pytest_args=pytest_args)
    for arg, path in named:
        if not path.exists():
            raise InputError(f"{arg}: no such file or folder")
        is_sglang_file = os.path.relpath(path, tree.root) in tree.sources
        if path.is_file() and not (is_sglang_file or arg in pytest_files):
            tree.named_strays.append(arg)
    tree.selectors = {id: names for id, names in tree.selectors.items() if id not in named_whole}
    tree.has_pytest_files, tree.pytest_args = (
        bool(pytest_files),
        [f"--rootdir={tree.root}", *pytest_files],
    )
    return tree


def _selector_in(arg: str) -> str | None:
    if not _SELECTOR.search(arg):
        return None
    if not (found := re.fullmatch(r".*?\.py\[(.+)\]", arg)):
        raise InputError(
            f"{arg}: SGLang's files run whole or as FILE[SELECTOR]; `list --launches` shows the ids"
        )
    return found[1]


def _root_of(path: Path) -> Path:
    """The checkout that holds `path`, so that ids are the same from any folder."""
    for folder in (path, *path.parents):
        if (folder / FOLDERS[0]).is_dir():
            return folder
        if (folder / "registered").is_dir() and folder.name != "test":
            break  # a project that uses the harness
    return Path.cwd()


def _outside_registered(files: list[str]) -> list[str]:
    """pytest's own default finds the files in registered/, but not those of a migrated checkout."""
    if any(f"/{FOLDERS[0]}/" in file for file in files):
        return files
    return []


def _python_files(start: Path, is_default: bool) -> Iterator[Path]:
    if start.is_file():
        yield start
        return
    tops = [start]
    if is_default or (start / FOLDERS[0]).is_dir():
        tops = [start / name for name in ("registered", *FOLDERS)]
    for top in tops:
        for folder, subfolders, names in os.walk(top):
            subfolders[:] = sorted(n for n in subfolders if not n.startswith((".", "__")))
            names = sorted(n for n in names if n.endswith(".py") and n not in _NEVER_TESTS)
            yield from (Path(folder, name) for name in names if not name.startswith("."))
