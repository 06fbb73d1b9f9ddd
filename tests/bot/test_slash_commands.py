import json
from types import SimpleNamespace

import pytest

from fake_repository import BOT, FORK, LATER_SHA, PULL, REPO, SHA, rights
from github_server import Fault
from harness.bot.job import ActionsJob
from harness.bot.policy import needs_fresh_start

BASE = (
    "moe-pr-test.yml",
    "main",
    {"tier": "base", "pull": str(PULL), "sha": SHA, "author": "author"},
)


def approved(repo):
    return [s["sha"] for s in repo.statuses if s["context"] == "moe-harness/approval"]


def is_untouched(repo):
    return not (repo.labels or repo.statuses or repo.dispatches or repo.restarts)


@pytest.mark.parametrize(("login", "head_repo"), [("tagger", FORK), ("maintainer", REPO)])
def test_tag_and_rerun_labels_approves_and_starts_from_main(bot, repo, login, head_repo):
    repo.head_repo = head_repo
    assert bot.hear(login, "\n \u200e/tag-and-rerun-ci\r\nThanks!") == ""
    assert (repo.labels, approved(repo), repo.dispatches) == (["run-ci"], [SHA], [BASE])
    assert (1, "+1", BOT) in repo.reactions


def test_tagging_starts_nothing_until_the_author_asks(bot, repo):
    assert bot.hear("tagger", "/tag-run-ci-label") == ""
    assert (repo.labels, repo.dispatches) == (["run-ci"], [])
    assert bot.hear("author", "/rerun-failed-ci") == ""
    assert repo.dispatches == [BASE]


def test_extra_adds_its_tier_and_leaves_the_other_running(bot, repo):
    bot.hear("maintainer", "/tag-and-rerun-ci")
    bot.hear("maintainer", "/tag-and-rerun-ci extra")
    assert repo.labels == ["run-ci", "run-ci-extra"]
    assert [inputs["tier"] for *_, inputs in repo.dispatches] == ["base", "extra"]


def test_only_each_workflows_newest_failure_is_restarted(bot, repo, api):
    bot.hear("maintainer", "/tag-and-rerun-ci")
    gpus = repo.finish(repo.runs[0], "failure")
    repo.add_run("tests.yml", "failure"), repo.add_run("tests.yml", "success")
    skipped, cancelled = repo.add_run("docs.yml", "skipped"), repo.add_run("a.yml", "cancelled")
    repo.add_run("held.yml", "action_required"), repo.add_run("b.yml", "failure", head_sha="0" * 40)
    api.page_size = 2
    assert bot.hear("trusted", "/rerun-failed-ci") == ""
    restarted = [(gpus["id"], "failed"), (skipped["id"], "all"), (cancelled["id"], "failed")]
    assert repo.restarts == restarted
    assert "Nothing to rerun" in bot.hear("trusted", "/rerun-failed-ci")


@pytest.mark.parametrize(
    ("login", "text", "reason"),
    [
        ("stranger", "/tag-and-rerun-ci", "`can_rerun_failed_ci`"),
        ("author", "/tag-run-ci-label", "`can_tag_run_ci_label`"),
        ("author", "/rerun-failed-ci", "lacks the label `run-ci`"),
        ("author", "/rerun-test test_glm.py", "`cooldown_interval_minutes: 0`"),
        ("tagger", "/rerun-group gb300", "`cooldown_interval_minutes: 0`"),
        ("maintainer", "/tag-and-rerun", "Did you mean `/tag-and-rerun-ci`?"),
        ("maintainer", "/rerun-test test_gml.py", "Did you mean ` test_glm.py `?"),
        ("maintainer", f"/tag-and-rerun-ci {LATER_SHA}", f"The head is now {SHA}"),
    ],
)
def test_a_refusal_says_why(bot, repo, login, text, reason):
    assert reason in bot.hear(login, text)
    assert is_untouched(repo)
    assert [content for _, content, _ in repo.reactions] == ["eyes", "confused"]


def test_each_half_of_tag_and_rerun_has_its_own_key(bot, repo):
    repo.permissions = json.dumps({"tagger": rights(rerun=False)})
    assert "`can_rerun_failed_ci`" in bot.hear("tagger", "/tag-and-rerun-ci")
    assert (approved(repo), repo.dispatches) == ([SHA], [])


def test_closed_and_draft_pull_requests_do_not_run(bot, repo):
    repo.state = "closed"
    assert "is closed" in bot.hear("maintainer", "/rerun-test test_glm.py")
    repo.state, repo.is_draft = "open", True
    assert "A draft" in bot.hear("maintainer", "/tag-and-rerun-ci")
    assert repo.dispatches == []


def test_the_label_alone_never_admits_a_later_push(bot, repo):
    bot.hear("tagger", "/tag-run-ci-label")
    repo.push(LATER_SHA)
    forged = {"sha": LATER_SHA, "context": "moe-harness/approval", "state": "success"}
    repo.repos_create_commit_status("", "", creator="some-app[bot]", **forged)
    for login in ("author", "maintainer"):
        assert f"Nobody has approved {LATER_SHA}" in bot.hear(login, "/rerun-failed-ci")
    assert repo.dispatches == []


@pytest.mark.parametrize(
    ("text", "seconds"), [("/tag-and-rerun-ci", 0), ("/rerun-test test_glm.py", 5)]
)
def test_a_push_that_races_the_comment_is_not_approved(bot, repo, text, seconds):
    comment = bot.write("maintainer", text)
    repo.wait(seconds=seconds)
    repo.push(LATER_SHA)
    assert "pushed to after your comment" in bot.deliver(comment)
    assert is_untouched(repo)


def test_nor_is_a_head_that_the_push_log_has_yet_to_show(bot, repo):
    repo.head = LATER_SHA
    assert "pushed to after your comment" in bot.hear("maintainer", "/tag-and-rerun-ci")
    assert is_untouched(repo)


def test_a_push_while_the_bot_works_gets_neither_approval_nor_run(bot, repo):
    add_labels = repo.issues_add_labels
    repo.issues_add_labels = lambda **args: repo.push(LATER_SHA) or add_labels(**args)
    bot.hear("maintainer", "/tag-and-rerun-ci")
    assert (approved(repo), repo.dispatches) == ([SHA], [BASE])


def test_naming_the_commit_settles_a_race(bot, repo):
    comment = bot.write("maintainer", f"/tag-and-rerun-ci {LATER_SHA}")
    repo.push(LATER_SHA)
    assert bot.deliver(comment) == ""
    assert approved(repo) == [LATER_SHA]


def test_a_fork_with_no_readable_log_is_judged_by_its_last_push(bot, repo, api):
    api.faults += [Fault("repos/list-activities", 404, "Not Found")] * 2
    comment = bot.write("maintainer", "/tag-run-ci-label")
    repo.push(LATER_SHA)
    assert "pushed to after" in bot.deliver(comment)
    assert bot.hear("maintainer", "/tag-run-ci-label") == ""
    assert approved(repo) == [LATER_SHA]


def test_a_head_of_unknown_age_has_to_be_named(bot, repo):
    _, pull = repo.pulls_get()
    pull["head"]["repo"]["pushed_at"] = None
    repo.pulls_get, repo.pushes = lambda **_: (200, pull), []
    assert "does not say when" in bot.hear("maintainer", "/tag-run-ci-label")
    assert is_untouched(repo)


@pytest.mark.parametrize(("listed", "minutes"), [(None, 120), (30, 30), (999, 120)])
def test_the_authors_cooldown_counts_from_the_latest_start(bot, repo, listed, minutes):
    repo.permissions = json.dumps({"author": rights(cooldown=listed)}) if listed else None
    bot.hear("maintainer", "/tag-and-rerun-ci")
    repo.finish(repo.runs[0], "failure")
    repo.wait(minutes=minutes)
    assert bot.hear("author", "/rerun-failed-ci") == ""
    repo.finish(repo.runs[0], "failure")
    repo.wait(minutes=minutes - 5)
    assert "Try again in 5 min" in bot.hear("author", "/rerun-failed-ci")
    assert len(repo.restarts) == 1


def test_the_cooldown_spans_pull_requests_but_not_authors_or_refused_runs(bot, repo):
    def run_by(author):
        title = f"base tests of #3 at {LATER_SHA} by {author}"
        return repo.add_run("moe-pr-test.yml", "failure", "workflow_dispatch", display_title=title)

    run_by("someone-else")
    theirs = run_by("author")
    assert "cooldown is 120 minutes" in bot.hear("tagger", "/tag-and-rerun-ci")
    theirs["jobs"] = [{"name": "gate", "conclusion": "failure"}]
    assert bot.hear("tagger", "/tag-and-rerun-ci") == ""
    assert repo.dispatches == [BASE]


def test_an_old_run_is_started_afresh_once_its_last_restart_has_cooled(bot, repo):
    bot.hear("maintainer", "/tag-and-rerun-ci")
    repo.finish(repo.runs[0], "failure")
    repo.wait(days=3, minutes=-1)
    bot.hear("author", "/rerun-failed-ci")
    repo.wait(minutes=2)
    assert "cooldown" in bot.hear("author", "/rerun-failed-ci")
    repo.wait(minutes=120)
    bot.hear("author", "/rerun-failed-ci")
    assert (len(repo.restarts), repo.dispatches) == (1, [BASE, BASE])


def test_a_repeated_event_acts_once(bot, repo):
    obeyed, refused = bot.write("trusted", "/rerun-group gb300"), bot.write("x", "/rerun-failed-ci")
    repo.reactions.append((obeyed["id"], "eyes", "onlooker"))
    for comment in (obeyed, refused, obeyed, refused):
        bot.deliver(comment)
    assert (len(repo.dispatches), len(bot.said)) == (1, 1)


def test_a_twin_job_that_claims_the_comment_first_wins(bot, repo):
    repo.reactions_list_for_issue_comment = lambda **_: (200, [])
    repo.reactions.append((1, "eyes", BOT))
    bot.hear("maintainer", "/tag-and-rerun-ci")
    assert is_untouched(repo)


def test_an_edit_is_answered_once_and_never_obeyed(bot, repo):
    comment, edit = bot.write("maintainer", "/tag-and-rerun-ci"), {"body": {"from": "Looks good"}}
    assert "Write a new comment" in bot.deliver(comment, "edited", changes=edit)
    assert bot.deliver(comment, "edited", changes=edit) == ""
    assert is_untouched(repo)


def test_a_deleted_comment_is_not_obeyed(bot, repo):
    repo.deleted_comments.append(1)
    assert bot.hear("maintainer", "/tag-and-rerun-ci") == ""
    assert is_untouched(repo)


def test_other_comments_cost_no_request(bot, api):
    bot.hear("maintainer", "Please do not\n/tag-and-rerun-ci")
    bot.hear(BOT, "/tag-and-rerun-ci")
    bot.deliver(bot.write("maintainer", "/tag-and-rerun-ci"), on_pull=False)
    assert api.calls == []


def test_a_slip_in_the_permissions_is_named_to_the_person_it_concerns(bot, repo):
    typo, later = {"Can_Tag_Run_CI_Label": True}, rights() | {"can_do_something_new": True}
    repo.permissions = json.dumps({"slipped": typo, "tagger": later})
    assert "did you mean can_tag_run_ci_label" in bot.hear("slipped", "/tag-run-ci-label", code=2)
    assert (bot.hear("tagger", "/tag-run-ci-label"), repo.labels) == ("", ["run-ci"])
    repo.permissions += " " * (1 << 20)
    assert "larger than the limit of 1 MiB" in bot.hear("tagger", "/tag-run-ci-label", code=2)


def test_a_broken_permissions_file_grants_nothing_and_is_named(bot, repo):
    repo.permissions = '{"tagger": {"can_tag_run_ci_label": "false"}}'
    reply = bot.hear("tagger", "/tag-run-ci-label", code=2)
    assert "CI_PERMISSIONS.json: 'tagger': Expected `bool`" in reply
    assert is_untouched(repo)


def test_a_remark_after_a_command_is_passed_over_but_a_misspelt_extra_is_not(bot, repo):
    for botched in ("extar", f"({LATER_SHA})"):
        assert "is not understood" in bot.hear("maintainer", f"/tag-and-rerun-ci {botched}")
    assert bot.hear("maintainer", "/tag-and-rerun-ci again @bob") == ""
    assert len(repo.dispatches) == 1


def test_a_tier_that_passed_long_ago_is_not_run_again(bot, repo):
    bot.hear("maintainer", "/tag-and-rerun-ci")
    repo.finish(repo.runs[0], "success")
    ActionsJob().github.set_status(
        repo.dispatches[0][2]["sha"], "moe-harness/base", "success", "", "https://example.com"
    )
    repo.wait(days=4)
    assert "Nothing to rerun" in bot.hear("author", "/rerun-failed-ci")


def test_a_run_that_never_started_is_dispatched_afresh(bot, repo):
    bot.hear("maintainer", "/tag-and-rerun-ci")
    repo.finish(repo.runs[0], "startup_failure")
    bot.hear("maintainer", "/rerun-failed-ci")
    assert (len(repo.dispatches), repo.restarts) == (2, [])


@pytest.mark.parametrize(
    ("failed", "is_fresh"),
    [(["h / merge", "results"], True), (["h / shard 0", "h / merge"], False)],
)
def test_a_failure_in_the_merge_alone_needs_new_shards(failed, is_fresh):
    jobs = [SimpleNamespace(name=name, conclusion="failure") for name in failed]
    assert (
        needs_fresh_start(SimpleNamespace(status="completed", conclusion="failure"), jobs)
        is is_fresh
    )


def test_a_refusal_at_the_gate_is_said_once(bot, repo):
    bot.hear("maintainer", "/rerun-test test_glm.py")
    repo.push(LATER_SHA)
    for _ in range(2):
        bot.in_last_run("gate", code=1)
    (said,) = bot.said
    assert f"did not start. The head is now {LATER_SHA}" in said
