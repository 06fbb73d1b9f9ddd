"""GitHub's workflows for a project, and everything that they call."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from harness.core.errors import InputError
from harness.core.paths import shipped
from harness.core.runner import CPU
from harness.suites.scaffold.files import Additions, ProjectFile, template
from harness.suites.scaffold.matrix import Row, rows_to_run
from harness.suites.scaffold.repository import default_branch, is_sglang_checkout, top_of_repository
from harness.suites.scaffold.wheel import WHEEL_PATTERN, build_wheel
from harness.suites.scaffold.workflow_text import SETUP_SCRIPT, TOOLS_FOLDER, adapt_workflow
from harness.suites.sglang.workflows import FOLDER

_NIGHTLY, _PR_TEST = "moe-nightly.yml", "moe-pr-test.yml"
# Each comes after those that it calls or starts.
_WORKFLOWS = ("moe-suite.yml", _NIGHTLY, _PR_TEST, "moe-rerun-test.yml", "moe-slash-commands.yml")
_HOOK = f"{TOOLS_FOLDER}/job-started.sh"
_WRITTEN_BY = "# Written by `moe-harness init`."
# Our name for each linter's settings, and the other names under which it looks for them.
_LINTERS = {
    ".github/actionlint.yaml": [".github/actionlint.yml"],
    ".github/zizmor.yml": [".github/zizmor.yaml", "zizmor.yml", "zizmor.yaml"],
}


def check_is_top_of_repository(root: Path) -> None:
    if (top := top_of_repository(root)) and top != root:
        raise InputError(
            f"GitHub reads workflows only at the top of a repository, which is {top}; "
            "run init there, or run `git init` here"
        )


def workflow_additions(
    root: Path, runner: str, find_rows: Callable[[], Iterable[Row]]
) -> list[Additions]:
    permissions = Additions([ProjectFile(".github/CI_PERMISSIONS.json", b"{}\n")])
    linters = [_linter_settings(root, name, others) for name, others in _LINTERS.items()]
    return [_tools(root), permissions, *linters, _workflows(root, runner, find_rows)]


def _tools(root: Path) -> Additions:
    pins = re.sub(r"\A(#.*\n)*", "", shipped("requirements.txt").read_text())
    heading = f"{_WRITTEN_BY} The dependencies of the wheel in this folder.\n"
    hook = shipped("scripts/moe-job-started.sh").read_bytes()
    ours = _WRITTEN_BY.encode()
    tools = _wheel(root)
    tools.files += [
        # A project's own patterns, such as *.whl or *.txt, must not keep these out of a commit.
        ProjectFile(f"{TOOLS_FOLDER}/.gitignore", b"!*\n"),
        ProjectFile(f"{TOOLS_FOLDER}/requirements.txt", (heading + pins).encode(), signature=ours),
        ProjectFile(SETUP_SCRIPT, template("setup.sh.in").encode(), True, signature=ours),
        ProjectFile(_HOOK, hook, is_executable=True, signature=b"moe-harness admits"),
    ]
    return tools


def _wheel(root: Path) -> Additions:
    name, content = build_wheel()
    notes = []
    if earlier := next(filter(Path.is_file, (root / TOOLS_FOLDER).glob(WHEEL_PATTERN)), None):
        name = earlier.name  # the set-up script refuses to choose between two
        if earlier.read_bytes() != content:
            notes.append(
                "The workflows install another build of the harness than this one. "
                f"To change that, delete {TOOLS_FOLDER}/ and run init --workflows again."
            )
    return Additions([ProjectFile(f"{TOOLS_FOLDER}/{name}", content, signature=b"harness/")], notes)


def _linter_settings(root: Path, name: str, other_names: Iterable[str]) -> Additions:
    content = shipped(name).read_bytes()
    found = next((each for each in (name, *other_names) if (root / each).is_file()), name)
    settings = Additions([ProjectFile(found, content)])
    if (root / found).is_file() and (root / found).read_bytes() != content:
        settings.notes.append(f"The workflows need the entries of {shipped(name)} in {found}.")
    return settings


def _workflows(root: Path, runner: str, find_rows: Callable[[], Iterable[Row]]) -> Additions:
    workflows, branch = Additions(), default_branch(root)
    missing = [name for name in _WORKFLOWS if not (root / FOLDER / name).exists()]
    matrices = {}
    if _NIGHTLY in missing or _PR_TEST in missing:
        rows = rows_to_run(root, find_rows())
        base = [row for row in rows if row.runner == runner] or rows
        extra = [row for row in rows if row not in base] or rows  # a matrix cannot be empty
        matrices = {_NIGHTLY: {"suites": rows}, _PR_TEST: {"base": base, "extra": extra}}
        workflows.notes += _notes_on_github(root, rows, branch)
    for name in _WORKFLOWS:
        text = ""
        if name in missing:
            own = shipped(f"{FOLDER}/{name}").read_text()
            text = adapt_workflow(own, matrices.get(name, {}), branch)
        file = ProjectFile(f"{FOLDER}/{name}", text.encode(), signature=SETUP_SCRIPT.encode())
        workflows.files.append(file)
    return workflows


def _notes_on_github(root: Path, rows: Iterable[Row], branch: str) -> list[str]:
    notes = [
        f"The workflows run only once they are on {branch}, which must be the default branch.",
        "On GitHub, create the labels run-ci, run-ci-extra and nightly-alert.",
    ]
    if labels := ", ".join(sorted({row.runner for row in rows} - {CPU})):
        notes.append(
            f"The workflows need a GitHub runner for each of these labels: {labels}. "
            f"Install {_HOOK} on each, or any pull request can run its code there. "
            "With that hook, a runner refuses all other workflows."
        )
    if is_sglang_checkout(root):
        notes.append(
            "SGLang's slash-command-handler.yml answers the same commands as "
            "moe-slash-commands.yml. Keep only one of the two."
        )
    return notes
