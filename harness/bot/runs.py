"""A repository's workflow runs and their artifacts."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from itertools import takewhile

from harness.bot.client import ApiClient
from harness.bot.payloads import ApiJob, Artifact, WorkflowRun

# Only these run the default branch's own files. A fork's branch may be called `main` as well.
_TRUSTED_EVENTS = ("schedule", "workflow_dispatch")


class Runs:
    def __init__(self, client: ApiClient, repository: str) -> None:
        self._api, self._actions = client, f"/repos/{repository}/actions"

    def of_commit(self, sha: str) -> Iterator[WorkflowRun]:
        query = {"head_sha": sha, "event": "pull_request"}
        return self._api.pages(f"{self._actions}/runs", WorkflowRun, "workflow_runs", **query)

    def trusted(
        self, workflow: str, branch: str, since: datetime | None = None
    ) -> Iterator[WorkflowRun]:
        """The latest first. Filtered here, since GitHub's filters use an index that can lag."""
        path = f"{self._actions}/workflows/{workflow}/runs"
        runs = self._api.pages(path, WorkflowRun, "workflow_runs")
        recent = takewhile(lambda run: not since or run.created_at >= since, runs)
        return (run for run in recent if _is_trusted(run, branch))

    def jobs(self, run: int) -> Iterator[ApiJob]:
        return self._api.pages(f"{self._actions}/runs/{run}/jobs", ApiJob, "jobs")

    def dispatch(
        self, workflow: str, branch: str, inputs: Mapping[str, str], title: str, since: datetime
    ) -> None:
        def has_started() -> bool:
            return any(run.display_title == title for run in self.trusted(workflow, branch, since))

        path = f"{self._actions}/workflows/{workflow}/dispatches"
        self._api.write("POST", path, {"ref": branch, "inputs": inputs}, has_started)

    def restart(self, run: WorkflowRun) -> None:
        path = f"{self._actions}/runs/{run.id}"

        def has_restarted() -> bool:
            return self._api.get(path, WorkflowRun).run_attempt > run.run_attempt

        # A skipped run has no failed job.
        action = "rerun" if run.conclusion == "skipped" else "rerun-failed-jobs"
        self._api.write("POST", f"{path}/{action}", {}, has_restarted)

    def trusted_artifacts(
        self, name: str, workflows: Collection[str], branch: str
    ) -> Iterator[tuple[Artifact, WorkflowRun]]:
        """The latest upload first. This list also has those of a workflow that was renamed."""
        found = self._api.pages(f"{self._actions}/artifacts", Artifact, "artifacts", name=name)
        for artifact in sorted(found, key=_upload_order, reverse=True):
            if (origin := artifact.workflow_run) and origin.id and origin.head_branch == branch:
                run = self._api.get(f"{self._actions}/runs/{origin.id}", WorkflowRun)
                if run.file in workflows and _is_trusted(run, branch):
                    yield artifact, run

    def download(self, artifact: Artifact) -> bytes:
        """As a zip file."""
        return self._api.read(f"{self._actions}/artifacts/{artifact.id}/zip").content


def _is_trusted(run: WorkflowRun, branch: str) -> bool:
    return run.event in _TRUSTED_EVENTS and run.head_branch == branch


def _upload_order(artifact: Artifact) -> tuple[float, int]:
    if not artifact.created_at:
        return 0, artifact.id
    return artifact.created_at.timestamp(), artifact.id
