"""Which suites a repository's GitHub workflows run, and on which machines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from harness.core.errors import InputError
from harness.core.files import read_text

FOLDER = ".github/workflows"

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # the first needs libyaml
_WORD = re.compile(r"[\w.+-]+")
# A suite that is only in one of these is mentioned, not run.
_PROSE = ("name", "if", "description", "needs", "concurrency", "id")


@dataclass(frozen=True)
class WorkflowJob:
    words: frozenset[str]  # of its commands, inputs and matrix
    machines: frozenset[str]


def read_jobs(root: Path) -> list[WorkflowJob] | None:
    """None if the repository has no workflows."""
    if not (files := sorted(p for p in (root / FOLDER).glob("*") if p.suffix in (".yml", ".yaml"))):
        return None
    return [_job(job) for file in files for job in _jobs_in(file) if job.get("if") is not False]


def _jobs_in(file: Path) -> list[dict[str, Any]]:
    try:
        workflow = yaml.load(read_text(file), _LOADER)
    except yaml.YAMLError as error:
        raise InputError(f"{file}: not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(workflow, dict) or not isinstance(jobs := workflow.get("jobs"), dict):
        return []
    return [
        {"shared": workflow.get("env"), **job} for job in jobs.values() if isinstance(job, dict)
    ]


def _job(job: dict[str, Any]) -> WorkflowJob:
    return WorkflowJob(frozenset(_words(job)), frozenset(_words(job.get("runs-on"))))


def _words(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [inner for key, inner in value.items() if key not in _PROSE]
    if isinstance(value, list):
        yield from (word for inner in value for word in _words(inner))
    elif isinstance(value, str):
        yield from _WORD.findall(re.sub(r"(?m)(^|\s)#.*", "", value))
