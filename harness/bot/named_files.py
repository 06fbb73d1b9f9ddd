"""From what a comment names to files, by their names alone."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from harness.bot.refusal import RefusalError, quoted, some_of, unknown_name

MAX_FILES = 100
# An id reaches a workflow, so none may begin like an option or mean anything to a shell.
PLAIN_ID = re.compile(r"\w[\w./+-]{0,250}\.py(\[\w[\w+.-]{0,99}\])?", re.ASCII)
_ROOT = re.compile(r"(test/)?registered/")


def find_tests(specs: Sequence[str], paths: Sequence[str], are_folders: bool) -> list[str]:
    """Each spec with its file's whole path. One bad spec cancels all."""
    files = [path for path in paths if _is_test(path)]
    expand = _in_folder if are_folders else _named
    found = list(dict.fromkeys(test for spec in specs for test in expand(spec, files)))
    if len(found) > MAX_FILES:
        raise RefusalError(f"That is {len(found)} files, and the limit is {MAX_FILES}.")
    return found


def _is_test(path: str) -> bool:
    is_plain = _ROOT.match(path) and PLAIN_ID.fullmatch(path)
    return bool(is_plain and fnmatchcase(path.rpartition("/")[2], "test_*.py"))


def _in_folder(spec: str, files: Sequence[str]) -> list[str]:
    folder = _ROOT.sub("", f"{spec.removeprefix('./').strip('/')}/", count=1)
    below = {file: _ROOT.sub("", file, count=1) for file in files}
    if not (found := [file for file in files if below[file].startswith(folder)]):
        raise unknown_name("folder", spec, [path.rpartition("/")[0] for path in below.values()])
    return found


def _named(spec: str, files: Sequence[str]) -> Iterator[str]:
    name, *_ = re.split(r"::|\[", spec, maxsplit=1)
    selector, is_glob = spec.removeprefix(name), "*" in name or "?" in name
    pattern = f"{name.removeprefix('./').removesuffix('.py')}.py"
    if not (found := [file for file in files if fnmatchcase(f"/{file}", f"*/{pattern}")]):
        raise unknown_name("test file", name, [file.rpartition("/")[2] for file in files])
    if is_glob and selector:
        raise RefusalError(f"{quoted(spec)}: a pattern takes no selector. Use `--variant`.")
    if len(found) > 1 and not is_glob:
        raise RefusalError(f"{quoted(name)} could be {some_of(found)}. Give more of its path.")
    return (file + selector for file in found)
