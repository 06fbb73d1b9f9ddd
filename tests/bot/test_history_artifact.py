import io
import zipfile
from pathlib import Path

import pytest

from actions import expand
from fake_repository import workflows
from harness.bot.job import ActionsJob
from harness.cli.main import main

NIGHTLY, FORMER = "moe-nightly.yml", "nightly.yml"
RECORDED = [{"name": "record", "conclusion": "success"}]


def zipped(content, name="main.db"):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def leave(repo, content, file=NIGHTLY, event="schedule", expired=False, **run):
    repo.wait(days=1)
    run = repo.add_run(file, "failure", event, **run)
    repo.add_artifact(run, "history", zipped(content), expired)
    return run


def fetch(bot, *options):
    return bot.command("bot", "history", "--out=new/main.db", *options)


def test_the_first_night_starts_a_history_and_says_so(bot, repo):
    repo.add_run(NIGHTLY, "failure", "schedule", jobs=[{"name": "record", "conclusion": "skipped"}])
    repo.add_run(NIGHTLY, None, "schedule", jobs=[{"name": "record", "conclusion": None}])
    assert fetch(bot).startswith("::warning::no nightly's history was found")
    assert "no alerts" in bot.command("history", "trends", "--db=new/main.db")
    Path("notes").write_text("mine")
    assert "is not a history" in bot.command("bot", "history", "--out=notes", code=2)


def test_the_history_comes_only_from_a_nightly_of_main(bot, repo, api):
    api.page_size = 2
    leave(repo, "older")
    leave(repo, "genuine")
    leave(repo, "a pull request's job", "moe-pr-test.yml", "workflow_dispatch")
    leave(repo, "a fork's main", event="pull_request")
    leave(repo, "a pull request's own nightly.yml", FORMER, "pull_request")
    leave(repo, "another branch", event="workflow_dispatch", head_branch="feature")
    assert fetch(bot, "--or-new").startswith("wrote")
    assert Path("new/main.db").read_text() == "genuine"


def test_an_older_history_stands_in_for_an_expired_one_with_a_warning(bot, repo):
    leave(repo, "older")
    leave(repo, "later", expired=True)
    assert fetch(bot).startswith("::warning::wrote")
    assert Path("new/main.db").read_text() == "older"


def test_the_rerun_of_an_earlier_night_is_not_lost(bot, repo):
    first = repo.add_run(NIGHTLY, "failure", "schedule")
    leave(repo, "the second night")
    repo.wait(hours=1)
    repo.add_artifact(first, "history", zipped("both nights"))
    fetch(bot)
    assert Path("new/main.db").read_text() == "both nights"


def test_the_history_outlives_the_workflows_former_name(bot, repo):
    leave(repo, "before the upgrade", FORMER)
    repo.add_run(NIGHTLY, None, "schedule")
    fetch(bot)
    assert Path("new/main.db").read_text() == "before the upgrade"
    Path("new/main.db").unlink()
    leave(repo, "after it")
    fetch(bot)
    assert Path("new/main.db").read_text() == "after it"


def test_a_teams_own_nightly_is_not_taken_for_ours(bot, repo):
    repo.other_workflows = [FORMER]
    run = repo.add_run(FORMER, "success", "schedule", run_number=900)
    repo.add_artifact(run, "history", zipped("theirs", "history.csv"))
    assert "starts a new one" in fetch(bot)


@pytest.mark.parametrize(
    "lose",
    [
        lambda repo: leave(repo, "old", expired=True),
        lambda repo: leave(repo, "old", FORMER, expired=True),
        lambda repo: repo.add_run(NIGHTLY, "success", "schedule", jobs=RECORDED),
        lambda repo: repo.add_run(FORMER, "success", "schedule", jobs=RECORDED),
        lambda repo: repo.add_run(NIGHTLY, "failure", "schedule", run_number=91),
    ],
    ids=["expired", "expired before", "unlisted", "unlisted before", "runs deleted"],
)
def test_a_lost_history_is_started_anew_only_when_asked(bot, repo, capsys, lose):
    repo.other_workflows = [FORMER]
    lose(repo)
    repo.add_run(NIGHTLY, None, "schedule")
    assert main(["bot", "history", "--out=new/main.db"]) == 3
    assert "has expired or was deleted" in capsys.readouterr().err
    assert not Path("new/main.db").exists()
    assert "starts a new one" in fetch(bot, "--or-new")


def test_only_the_nightlys_input_asks_for_a_new_history():
    asking = [
        (file, step)
        for file, workflow in workflows().items()
        for job in workflow["jobs"].values()
        for step in job.get("steps", [])
        if "--or-new" in step.get("run", "")
    ]
    assert [file for file, _ in asking] == [NIGHTLY] * 2
    for _, step in asking:
        assert step["run"].endswith("${OR_NEW:+--or-new}")
        for inputs in ({}, {"new-history": False}, {"new-history": True}):
            assert bool(expand(step["env"], {"inputs": inputs})["OR_NEW"]) == any(inputs.values())


def test_runs_are_listed_without_a_filter_that_can_lag(bot, repo, api):
    for _ in range(3):
        repo.add_run(NIGHTLY, "success", "schedule")
    repo.wait(days=1)
    latest = repo.add_run(NIGHTLY, None, "schedule")
    api.page_size = 1
    assert [run.id for run in ActionsJob().runs.trusted(NIGHTLY, "main", repo.time)] == [
        latest["id"]
    ]
    assert api.calls == ["actions/list-workflow-runs"] * 2  # and no further back than need be
