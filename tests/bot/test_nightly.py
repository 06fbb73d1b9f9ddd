from pathlib import Path

from fake_repository import BOT
from github_server import Fault
from harness.bot import nightly
from histories import REPOSITORY, nights, with_origins, write_history


def after(bot, *stories, options=()):
    Path("main.db").unlink(missing_ok=True)
    write_history(Path("main.db"), *stories)
    return bot.command("bot", "alerts", "--db=main.db", *options)


def states(repo):
    return [issue["state"] for issue in repo.issues if issue["user"]["login"] == BOT]


def test_an_alert_has_one_issue_from_its_start_to_its_end(bot, repo, api):
    assert after(bot, nights("..F"), options=["--dry-run"]) == "open: newly-failing on b200: t\n"
    api.faults += [Fault("issues/create", 504, takes_effect=True)]
    after(bot, nights("..F"))
    (issue,) = repo.issues
    assert "gpu-oom" in issue["body"]
    assert "c1..c2" in issue["body"]
    assert after(bot, nights("..F")) == "the issues are up to date\n"
    assert after(bot, nights("..FF")).startswith("update #100")
    assert "its last 2 runs" in issue["body"]
    assert after(bot, nights("..FF.")).startswith("close #100")
    assert (issue["state"], issue["state_reason"], len(bot.said)) == ("closed", "completed", 1)
    after(bot, nights("..FF.F"))
    assert states(repo) == ["closed", "open"]


def test_an_issue_says_what_changed_and_links_both_runs(bot, repo):
    after(bot, with_origins(nights("..FF")))
    body = repo.issues[0]["body"]
    assert "` package torch: 2.1 -> 2.2 `" in body
    assert f"[first red run]({REPOSITORY}/actions/runs/2)" in body
    assert f"[last green run]({REPOSITORY}/actions/runs/1)" in body
    assert f"[commits between]({REPOSITORY}/compare/" in body


def test_neither_silence_nor_a_lost_history_is_a_recovery(bot, repo):
    after(bot, nights("..F"))
    after(bot, nights("..F"), nights("........", "other"))
    assert repo.issues[0]["title"] == "not-run on b200: t"
    after(bot, nights(".", "other"))
    after(bot, nights("F"))
    assert states(repo) == ["open"]


def test_an_issue_that_a_person_closed_stays_closed_until_the_alert_returns(bot, repo):
    after(bot, nights(".F"))
    repo.issues[0]["state"] = "closed"
    after(bot, nights(".FF"))
    assert states(repo) == ["closed"]
    after(bot, nights(".FF."))
    after(bot, nights(".FF.F"))
    assert states(repo) == ["closed", "open"]


def test_a_copied_marker_mutes_nothing_and_every_page_is_read(bot, repo, api):
    after(bot, nights(".F"))
    repo.issues[0]["user"], api.page_size = {"login": "stranger"}, 1
    for _ in range(2):
        after(bot, nights(".F"))
        assert states(repo) == ["open"]


def test_only_a_shift_for_the_worse_gets_an_issue(bot, repo):
    step = [100, 101, 99, 100, 101, 99, 50, 51, 49, 50]
    after(bot, nights("." * 10, output_tps=step, latency_s=step))
    assert [issue["title"] for issue in repo.issues] == ["output_tps shifted on b200: t"]


def test_a_flood_of_alerts_is_spread_over_nights(bot, repo, monkeypatch):
    monkeypatch.setattr(nightly, "MAX_NEW_ISSUES", 2)
    assert "left for the next night" in after(bot, *(nights(".F", test) for test in "abc"))
    assert (len(repo.issues), bot.sleeps) == (2, [1, 1])
    after(bot, *(nights(".F", test) for test in "abc"))
    assert len(repo.issues) == 3


def changes_after(bot, *stories):
    return after(bot, *stories).splitlines()


def test_an_offline_runner_gets_one_issue(bot):
    def nightly(story):
        return [
            nights("." * len(story), runner="h200"),
            *(nights(story, f"t{n}") for n in range(9)),
        ]

    assert changes_after(bot, *nightly("...  ")) == ["open: not-run on b200: many tests"]
    assert [line[:5] for line in changes_after(bot, *nightly("...  ."))] == ["close"]


def test_a_runner_that_never_came_online_gets_an_issue(bot):
    assert changes_after(bot, nights("EE", "f.py[A]")) == ["open: never-passed on b200: f.py[A]"]
    assert changes_after(bot, nights("EE", "f.py[A]"), nights("  .", "f.py::t[A]"))[0].startswith(
        "close"
    )


def test_a_lost_history_does_not_end_a_shift(bot):
    assert changes_after(bot, nights("." * 8, tps=[100] * 4 + [50] * 4))[0].startswith("open")
    assert changes_after(bot, nights(".", tps=[50])) == ["the issues are up to date"]
