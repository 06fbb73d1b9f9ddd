"""Turn one of the harness's own workflows into a project's. As text, so that comments stay."""

import re
from collections.abc import Mapping, Sequence

from harness.core.errors import InputError
from harness.suites.scaffold.matrix import Row

TOOLS_FOLDER = ".github/moe-harness"
SETUP_SCRIPT = f"{TOOLS_FOLDER}/setup.sh"

_PLAIN_BRANCH = re.compile(r"[\w./+-]+")
_SOLO_JOB = re.compile(r"^  solo:\n(?:    .*\n)+", re.MULTILINE)
_SOLO_HINT = "  # For solo mode, uncomment this job, and add it to the `needs` of the last job.\n"


def adapt_workflow(text: str, matrices: Mapping[str, Sequence[Row]], branch: str) -> str:
    """`matrices` has the rows of each job."""
    if not _PLAIN_BRANCH.fullmatch(branch):
        raise InputError(f"a workflow cannot name the branch {branch!r}; rename it")
    # Names that a project's own scripts and environment do not have.
    text = text.replace("run: scripts/setup", f"run: bash {SETUP_SCRIPT}")
    text = text.replace(".venv/bin/", ".moe-venv/bin/")
    text = text.replace("'refs/heads/main'", f"'refs/heads/{branch}'")
    for job, rows in matrices.items():
        text = _with_rows(text, job, rows)
    return _without_solo_job(text)


def _with_rows(text: str, job: str, rows: Sequence[Row]) -> str:
    old = re.search(rf"^  {job}:\n(?:    .*\n)*? +include:\n((?: +- .*\n)+)", text, re.MULTILINE)
    assert old, f"the job {job} has no matrix"
    # Quoted, or YAML would read a suite named 1.10 or `on` as something other than text.
    lines = (f'          - {{ runner: "{row.runner}", suite: "{row.suite}" }}\n' for row in rows)
    return text[: old.start(1)] + "".join(lines) + text[old.end(1) :]


def _without_solo_job(text: str) -> str:
    """It would wait for a day for a machine that the project may not have."""

    def commented_out(job: re.Match[str]) -> str:
        return _SOLO_HINT + re.sub(r"(?m)^  ", "  # ", job[0])

    text = _SOLO_JOB.sub(commented_out, text)
    return re.sub(r"(needs: \[.*), solo\b", r"\1", text)
