"""Work out what a folder lacks, refuse what is in the way, and only then write."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness.core.errors import InputError
from harness.core.runner import CPU, Runner, load_runners, runner_named
from harness.runtime.host.gpus import GpuList, list_gpus
from harness.serving.engine_choice import installed_version
from harness.suites.scaffold.example import EXAMPLE, SUITE, example_files, has_registered_tests
from harness.suites.scaffold.files import Additions, add_file, check_folder, check_place
from harness.suites.scaffold.matrix import Row, registered_rows
from harness.suites.scaffold.profile import profile_file, runner_for
from harness.suites.scaffold.repository import is_sglang_checkout
from harness.suites.scaffold.root import ignore_file, root_marker
from harness.suites.scaffold.workflows import check_is_top_of_repository, workflow_additions

# The smallest machine of SGLang's own CI that has a profile.
_SGLANGS_RUNNER = "1-gpu-h100"


class Outcome(msgspec.Struct):
    """The output of --json. The files' paths are from `root`."""

    root: str
    runner: str
    written: list[str]
    kept: list[str]
    notes: list[str]
    next: list[str]


@dataclass(frozen=True)
class _Project:
    root: Path
    runners: Mapping[str, Runner]  # before any is added
    runner: Runner
    found: GpuList  # empty if the runner was named, since it may be another machine's
    has_tests: bool

    @property
    def example_runners(self) -> list[str]:
        names = [CPU, self.runner.name]
        if self.runner.is_cpu and is_sglang_checkout(self.root):  # its workflows need GPUs
            names.append(_SGLANGS_RUNNER)
        return list(dict.fromkeys(names))

    def rows(self) -> set[Row]:
        if self.has_tests:
            return registered_rows(self.root, self.runners)
        return {Row(name, SUITE) for name in self.example_runners}


def init_project(folder: Path, runner_name: str | None, with_workflows: bool) -> Outcome:
    root = _root_at(folder)
    parts = [root_marker(root), ignore_file(root)]
    project = _survey(root, runner_name or os.environ.get("MOE_HARNESS_RUNNER"))
    parts += [_profile(project), _example(project)]
    if with_workflows:
        check_is_top_of_repository(root)
        parts += workflow_additions(root, project.runner.name, project.rows)

    files = [file for part in parts for file in part.files]
    for file in files:
        check_place(root, file)
    written = [file.name for file in files if add_file(root, file)]
    return Outcome(
        root=str(root),
        runner=project.runner.name,
        written=written,
        kept=[file.name for file in files if file.name not in written],
        notes=[note for part in parts for note in part.notes],
        next=list(_next_commands(project, with_workflows)),
    )


def _root_at(folder: Path) -> Path:
    try:
        here = Path.cwd()
    except FileNotFoundError:
        raise InputError("the current folder has been deleted") from None
    with suppress(RuntimeError):  # for ~name, where no user has that name
        folder = folder.expanduser()
    check_folder(here / folder)
    return folder.resolve()


def _survey(root: Path, runner_name: str | None) -> _Project:
    runners, has_tests = load_runners(root), has_registered_tests(root)
    if runner_name:
        return _Project(root, runners, runner_named(runner_name, runners), GpuList(), has_tests)
    found, is_new = list_gpus(), not (has_tests or is_sglang_checkout(root))
    return _Project(root, runners, runner_for(found, root, runners, is_new), found, has_tests)


def _profile(project: _Project) -> Additions:
    runner, found = project.runner, project.found
    file, notes = profile_file(project.root, runner, project.runners), []
    if found.lost:
        notes.append(f"NVML cannot open {', '.join(found.lost)}; `moe-harness doctor` says more.")
    if runner.gpus < (count := len(found.gpus)):
        notes.append(f"{runner.name} describes {runner.gpus} of this machine's {count} GPUs.")
    if found.gpus and not runner.engine_python and not installed_version(None):
        notes.append(f"SGLang was not found. Install it, or set engine_python in {file.name}.")
    return Additions([file], notes)


def _example(project: _Project) -> Additions:
    """A project that has tests needs none, so an example that was deleted does not come back."""
    files = example_files(project.example_runners)
    if not project.has_tests:
        return Additions(files)
    example = Additions([file for file in files if (project.root / file.name).is_file()])
    if project.runner.name not in project.runners:
        example.notes.append(f"To run a test here, add {project.runner.name} to its `runners`.")
    return example


def _next_commands(project: _Project, with_workflows: bool) -> Iterator[str]:
    root = project.root
    if root != Path.cwd():
        yield f"cd {shlex.quote(str(root))}"
    yield "moe-harness doctor"
    if not is_sglang_checkout(root):
        yield "moe-harness list"
        yield "moe-harness run"
    else:  # where a plain `run` is of all SGLang's files
        yield "moe-harness list --launches"
        yield f"moe-harness run {EXAMPLE if (root / EXAMPLE).is_file() else 'registered'}"
    if with_workflows:
        yield "moe-harness bot permissions"
