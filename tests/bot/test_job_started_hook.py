"""scripts/moe-job-started.sh, run as GitHub's runner runs it."""

import shutil
import signal
import subprocess

import pytest

from fake_repository import workflows
from support import REPO

MAIN = "refs/heads/main"
CALLERS = [file for file, each in workflows().items() if "moe-suite.yml" in str(each["jobs"])]
# Like the real worker, it goes on to a step that has `if: always()` whatever the hook returns.
WORKER = '"$0" -e "$1"; echo "the next step ran, after $?"'


def job(file="moe-nightly.yml", event="schedule", ref=MAIN, repository="acme/models"):
    return {
        "MOE_HARNESS_REPOSITORY": "acme/models",
        "GITHUB_REPOSITORY": repository,
        "GITHUB_EVENT_NAME": event,
        "GITHUB_REF": ref,
        "GITHUB_WORKFLOW_REF": f"{repository}/.github/workflows/{file}@{ref}",
    }


@pytest.fixture(params=["bash", "sh"])
def start(request, tmp_path):
    """Always under a worker of our own, which is the nearest, should these tests run on GitHub."""
    (worker := tmp_path / "Runner.Worker").symlink_to(shutil.which("bash"))

    def run(env, hook=REPO / "scripts/moe-job-started.sh"):
        argv = [worker, "-c", WORKER, shutil.which(request.param), hook]
        env = env | {"PATH": str(tmp_path)}  # with no `sleep`, so that the hook does not pause
        return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=30)

    return run


def assert_ended(done):
    assert "moe-harness refuses this job" in done.stderr
    assert (done.returncode, done.stdout) == (-signal.SIGKILL, "")


def test_every_way_that_our_workflows_start_is_admitted(start):
    ways = [job(file, event) for file in CALLERS for event in workflows()[file]["on"]]
    assert len(ways) == 4
    for env in [*ways, job(ref="refs/heads/trunk") | {"MOE_HARNESS_BRANCH": "trunk"}]:
        assert start(env).stdout.endswith("the next step ran, after 0\n")


def test_any_other_job_is_ended_before_its_first_step(start):
    others = [
        job("own.yml", "pull_request", "refs/pull/7/merge"),
        job(event="pull_request", ref="refs/pull/7/merge"),
        job(event="pull_request_target"),
        job(event="workflow_dispatch", ref="refs/heads/feature"),
        job(event="workflow_dispatch", ref="refs/heads/main-2"),
        job(event="workflow_dispatch", ref="refs/tags/main"),
        job(repository="author/models"),
        job("moe-suite.yml"),
        job("nightly.yml"),
        job(f"moe-nightly.yml@{MAIN}.yml"),
        job() | {"GITHUB_WORKFLOW_REF": job(ref="refs/heads/feature")["GITHUB_WORKFLOW_REF"]},
        job() | {"GITHUB_WORKFLOW_REF": job(repository="acme/other")["GITHUB_WORKFLOW_REF"]},
    ]
    for env in others:
        assert_ended(start(env))


def test_a_missing_variable_admits_nothing(start):
    for missing in job():
        assert_ended(start({name: value for name, value in job().items() if name != missing}))
    assert "MOE_HARNESS_REPOSITORY is not set" in start({}).stderr


def test_the_job_is_ended_from_within_a_teams_own_hook(start, tmp_path):
    (own := tmp_path / "own.sh").write_text(f"'{REPO}/scripts/moe-job-started.sh'\necho cleaned\n")
    assert_ended(start(job("own.yml"), own))
