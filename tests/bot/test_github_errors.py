import time

import pytest
from jsonschema import ValidationError

import github_schema
from github_server import TOKEN, Fault

SPENT = {"x-ratelimit-remaining": 0}


@pytest.mark.parametrize(
    ("status", "message", "headers", "waits"),
    [
        (429, "Too many requests", {"Retry-After": 7}, [7, 7]),
        (403, "You have exceeded a secondary rate limit", {}, [60, 120]),
        (502, "Bad Gateway", {}, [2, 4]),
        (None, "", {}, [2, 4]),
    ],
)
def test_a_passing_error_is_waited_out(bot, api, repo, status, message, headers, waits):
    api.faults += [Fault("pulls/get", status, message, headers)] * 2
    assert bot.hear("maintainer", "/tag-run-ci-label") == ""
    assert (bot.sleeps, repo.labels) == (waits, ["run-ci"])


def test_a_spent_rate_limit_is_waited_out_only_if_it_ends_soon(bot, api):
    def spent_for(seconds):
        headers = SPENT | {"x-ratelimit-reset": int(time.time()) + seconds}
        return Fault("repos/get", 403, "API rate limit exceeded", headers)

    api.faults += [spent_for(200)]
    bot.command("bot", "history", "--out=db")
    api.faults += [spent_for(3000)]
    assert "rate limit exceeded; try again in" in bot.hear("maintainer", "/rerun-group gb300", 3)
    assert bot.sleeps == [pytest.approx(150, abs=52)]


def test_a_forbidden_call_is_not_retried_and_names_the_permission(bot, api, repo):
    message = f"Resource not accessible by integration {TOKEN}"
    needs = {"X-Accepted-GitHub-Permissions": "statuses=write"}
    api.faults += [Fault("repos/create-commit-status", 403, message, needs)]
    reply = bot.hear("maintainer", "/tag-and-rerun-ci", code=3)
    assert "403, Resource not accessible by integration <hidden> (the token needs statuses" in reply
    assert (bot.sleeps, repo.dispatches) == ([], [])


def test_an_outage_never_reads_as_an_answer(bot, api, repo):
    api.faults += [Fault("repos/list-activities", 503)] * 4
    assert "GitHub answered 503" in bot.hear("maintainer", "/tag-and-rerun-ci", code=3)
    assert (bot.sleeps, repo.labels) == ([2, 4, 8], [])


@pytest.mark.parametrize("takes_effect", [True, False])
def test_a_write_whose_reply_is_lost_happens_once(bot, api, repo, takes_effect):
    writes = "reactions/create-for-issue-comment", "actions/create-workflow-dispatch"
    writes += "actions/re-run-workflow-failed-jobs", "issues/create-comment"
    api.faults += [Fault(write, 502, takes_effect=takes_effect) for write in writes]
    repo.add_run("tests.yml", "failure")
    bot.hear("maintainer", "/tag-and-rerun-ci")
    bot.hear("maintainer", "/rerun-tset")
    assert (len(repo.dispatches), len(repo.restarts), len(bot.said)) == (1, 1, 1)


def test_the_token_does_not_follow_a_page_link_elsewhere(bot, api, repo):
    repo.add_run("moe-nightly.yml"), repo.add_run("moe-nightly.yml")
    api.page_size, api.link_origin = 1, api.url.replace("127.0.0.1", "localhost")
    bot.command("bot", "history", "--out=db", code=3)
    assert api.calls.count("actions/list-workflow-runs") == 1


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("GITHUB_API_URL", "", "GITHUB_API_URL is not set"),
        ("GITHUB_TOKEN", "two\nlines", "GITHUB_TOKEN must be one word"),
        ("GITHUB_REPOSITORY", "models", "must be OWNER/NAME"),
        ("GITHUB_EVENT_NAME", "push", "handles issue_comment events, not push"),
        ("GITHUB_EVENT_PATH", "absent.json", "absent.json: No such file"),
    ],
)
def test_a_bad_variable_is_named(bot, name, value, complaint):
    bot.setenv("GITHUB_EVENT_NAME", "issue_comment")
    bot.setenv(name, value)
    assert complaint in bot.command("bot", code=2)


def test_the_description_rejects_bad_requests_and_replies():
    operation, _ = github_schema.find_operation("POST", "/repos/a/b/statuses/c")
    github_schema.check_request(operation, {}, {"state": "success"})
    with pytest.raises(ValidationError):
        github_schema.check_request(operation, {}, {"state": "approved"})
    with pytest.raises(ValidationError):
        github_schema.reply(operation, 201, {"id": "one"})
    with pytest.raises(AssertionError, match="GitHub has no"):
        github_schema.find_operation("PUT", "/repos/a/b/statuses/c")
