"""The files at a project's root, which must leave the folder's other tests as they are."""

import os
import re
import shlex
from pathlib import Path

from harness.core.errors import InputError
from harness.core.files import MAX_SETTINGS_MIB, read_bytes, read_toml
from harness.suites.scaffold.files import Additions, ProjectFile
from harness.suites.scaffold.repository import is_ignored, is_sglang_checkout, top_of_repository

MARKER = "pytest.ini"

_MARKER_TEXT = b"# Marks the project's root, for pytest and for moe-harness.\n[pytest]\n"
_IGNORED = b"__pycache__/\n.pytest_cache/\n/out/\n/report.html\n"
_ALWAYS_CONFIGS = ("pytest.toml", ".pytest.toml", MARKER, ".pytest.ini")
_SECTIONS = {"tox.ini": rb"^\[pytest\]", "setup.cfg": rb"^\[tool:pytest\]"}


def root_marker(root: Path) -> Additions:
    _check_outside_sglang(root)
    decider = _file_that_decides_the_root(root)
    if decider and decider.parent == root:
        return Additions([ProjectFile(decider.name)])
    if decider and _has_python_files(root):
        raise InputError(
            f"{decider} applies to the tests in {root}, and a root marker there would hide it; "
            f"run {_init_in(decider.parent)}, or create an empty {MARKER} for a separate project"
        )
    if is_sglang_checkout(root):  # a marker would change the ids of the tests under python/
        return Additions(notes=["Run the commands from the root of the checkout."])
    marker = Additions([ProjectFile(MARKER, _MARKER_TEXT)])
    if decider:
        marker.notes.append(f"This is a separate project, to which {decider} does not apply.")
    return marker


def ignore_file(root: Path) -> Additions:
    additions = Additions([ProjectFile(".gitignore", _IGNORED)])
    if (root / ".gitignore").exists() and top_of_repository(root) and not is_ignored(root, "out/"):
        additions.notes.append("Add /out/ to .gitignore, since runs write their results there.")
    return additions


def _check_outside_sglang(root: Path) -> None:
    """From its test/ folder, the example would land where it stops every suite of run_suite.py."""
    if checkout := next(filter(is_sglang_checkout, root.parents), None):
        raise InputError(f"{root} is inside an SGLang checkout; run {_init_in(checkout)}")


def _init_in(folder: Path) -> str:
    return f"`moe-harness init {shlex.quote(str(folder))}`"


def _file_that_decides_the_root(folder: Path) -> Path | None:
    """By pytest's rules for its rootdir, to which it has no public interface."""
    folders = (folder, *folder.parents)
    if config := next(filter(None, map(_config_in, folders)), None):
        return config
    others = (each / name for name in ("pyproject.toml", "setup.py") for each in folders)
    return next(filter(Path.is_file, others), None)


def _config_in(folder: Path) -> Path | None:
    names = (*_ALWAYS_CONFIGS, "pyproject.toml", *_SECTIONS)
    files = (folder / name for name in names if (folder / name).is_file())
    return next(filter(_configures_pytest, files), None)


def _configures_pytest(file: Path) -> bool:
    if file.name == "pyproject.toml":
        tools = read_toml(file).get("tool")
        return isinstance(tools, dict) and bool(tools.get("pytest"))
    if section := _SECTIONS.get(file.name):
        return bool(re.search(section, read_bytes(file, MAX_SETTINGS_MIB), re.MULTILINE))
    return True


def _has_python_files(root: Path) -> bool:
    for _, subfolders, names in os.walk(root):
        if "pyvenv.cfg" in names:
            subfolders.clear()
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        if any(name.endswith(".py") for name in names):
            return True
    return False
