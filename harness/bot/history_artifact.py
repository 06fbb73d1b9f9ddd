"""The history from night to night, which is an artifact of the nightly's runs."""

import io
import zipfile
from itertools import islice
from pathlib import Path

from harness.bot.client import GitHubError
from harness.bot.github import unless_status
from harness.bot.job import ActionsJob
from harness.bot.payloads import WorkflowRun
from harness.core.errors import InfrastructureError
from harness.core.outputs import check_output, write_output
from harness.core.ownership import Kind
from harness.results.history.store import open_history

WORKFLOW = "moe-nightly.yml"
FORMER_WORKFLOW = "nightly.yml"  # a history that it left must still be found
ARTIFACT, HISTORY_FILE = "history", "main.db"
RECORD_JOB = "record"  # which uploads it
MAX_NIGHTS = 30  # to look through, at one request each


def fetch_history(job: ActionsJob, target: Path, may_start_anew: bool) -> str:
    """From a nightly run, never by name alone: a pull request's job can upload any name."""
    check_output(target, Kind.HISTORY)
    branch, expired = job.github.default_branch, None
    for artifact, run in job.runs.trusted_artifacts(ARTIFACT, (WORKFLOW, FORMER_WORKFLOW), branch):
        if artifact.expired:
            expired = expired or run
        elif (content := _history_in(job.runs.download(artifact), run)) is not None:
            write_output(target, content, Kind.HISTORY)
            done = f"wrote {target}, from {run.html_url}"
            if expired:
                return _warning(f"{done}; the later history of {expired.html_url} has expired")
            return done
    if not may_start_anew and (night := expired or _earlier_night(job, branch)):
        raise InfrastructureError(
            f"the history of the nights up to {night.html_url} has expired or was deleted; to go "
            f"on without their baselines, start {WORKFLOW} by hand with new-history"
        )
    with open_history(target, write=True):  # `run --history` refuses a file that is not there
        return _warning(f"no nightly's history was found, so {target} starts a new one")


def _history_in(archive: bytes, run: WorkflowRun) -> bytes | None:
    try:
        return zipfile.ZipFile(io.BytesIO(archive)).read(HISTORY_FILE)
    except (zipfile.BadZipFile, KeyError) as error:
        if isinstance(error, KeyError) and run.file == FORMER_WORKFLOW:
            return None  # so common a name may be another workflow's
        raise GitHubError(f"{run.html_url}: {ARTIFACT} lacks {HISTORY_FILE}") from None


def _earlier_night(job: ActionsJob, branch: str) -> WorkflowRun | None:
    """One that left a history, or may have. GitHub need not list an artifact that is gone."""
    for workflow in (WORKFLOW, FORMER_WORKFLOW):
        with unless_status(404):  # the repository has no such workflow
            nights = list(islice(job.runs.trusted(workflow, branch), MAX_NIGHTS))
            if recorded := next((night for night in nights if _has_recorded(job, night)), None):
                return recorded
            # Runs get deleted too, but their numbers are never used again.
            if workflow == WORKFLOW and nights and nights[-1].run_number > 1:
                return nights[-1]
    return None


def _has_recorded(job: ActionsJob, night: WorkflowRun) -> bool:
    ends = (each.conclusion for each in job.runs.jobs(night.id) if each.name == RECORD_JOB)
    return any(end not in (None, "skipped") for end in ends)


def _warning(text: str) -> str:
    """Actions shows a line of this form on the run's front page."""
    return f"::warning::{text}"
