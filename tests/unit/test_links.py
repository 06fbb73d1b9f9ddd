"""The addresses of CI runs, from the job's variables to the alerts."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness.core.errors import InputError
from harness.core.links import Links, links_between, this_run_url
from harness.results.history.records import Series
from harness.results.history.store import open_history
from histories import REPOSITORY, junit, nights, with_origins, write_history

ACTIONS = {"GITHUB_REPOSITORY": "o/r", "GITHUB_RUN_ID": "7"}
A, B = "a" * 40, "b" * 40


@pytest.mark.parametrize(
    ("env", "url"),
    [
        ({}, None),
        (ACTIONS, "https://github.com/o/r/actions/runs/7"),
        (
            ACTIONS | {"GITHUB_SERVER_URL": "https://git.example", "GITHUB_RUN_ATTEMPT": "2"},
            "https://git.example/o/r/actions/runs/7/attempts/2",
        ),
        ({"BUILD_URL": "http://ci:8080/job/a%20b/3/"}, "http://ci:8080/job/a%20b/3/"),
        ({"BUILD_URL": "https://me:password@ci/3"}, None),
        (ACTIONS | {"MOE_HARNESS_RUN_URL": "https://ci/1\n"}, "https://ci/1"),
    ],
)
def test_the_address_of_this_run(env, url):
    assert this_run_url(env) == url


@pytest.mark.parametrize("url", ["javascript:alert(1)", "https://ci/a)[b](c", 'https://ci/"><b>'])
def test_an_address_that_is_more_than_an_address_is_refused_and_never_shown(url):
    with pytest.raises(InputError, match="MOE_HARNESS_RUN_URL must be"):
        this_run_url({"MOE_HARNESS_RUN_URL": url})
    assert list(Links(url, url, url).labelled()) == []


def test_commits_are_linked_only_where_they_are_known_and_differ():
    gitlab = "https://git/g/p/-/jobs/2"
    assert links_between(None, A, gitlab, B).commits == f"https://git/g/p/-/compare/{A}...{B}"
    assert links_between(gitlab, A, gitlab, A).commits is None
    assert links_between(gitlab, "night-1", gitlab, B).commits is None
    assert links_between("http://ci/1", A, "http://ci/2", B).commits is None


def test_another_tools_junit_gets_this_jobs_address_unless_it_is_of_another_commit(
    command, monkeypatch
):
    for name, value in (ACTIONS | {"GITHUB_SHA": B}).items():
        monkeypatch.setenv(name, value)

    def add(commit, day, failure, *more, code=0):
        file = junit(Path("j.xml"), failure, timestamp=f"2026-04-0{day}")
        return command(
            "history", "add", "--db=h", "--runner=r", "--commit", commit, file, *more, code=code
        )

    def links():
        return json.loads(command("history", "trends", "--db=h", "--json", code=1))["alerts"][0][
            "links"
        ]

    add(A, 1, None)
    add(B, 2, "boom")
    assert links() == {
        "first_red": "https://github.com/o/r/actions/runs/7",
        "last_green": None,
        "commits": f"https://github.com/o/r/compare/{A}...{B}",
    }
    before = links()
    monkeypatch.setenv("GITHUB_RUN_ID", "8")
    add(B, 2, "boom")
    assert links() == before
    add(A, 1, None, "--url=https://ci/1")
    assert links()["last_green"] == "https://ci/1"
    assert "--url must be" in add(A, 1, None, "--url=ci/1", code=2)


@pytest.mark.parametrize(
    ("story", "metrics", "red", "green"),
    [
        ("..FFF", {}, 2, 1),
        (".F..F.", {}, 1, 0),
        ("........", {"output_tps": [100, 101, 100, 101, 80, 81, 80, 81]}, 4, 3),
    ],
    ids=["newly-failing", "flaky", "metric-shift"],
)
def test_an_alert_has_the_runs_and_the_changes_at_its_start(command, story, metrics, red, green):
    write_history(Path("h"), with_origins(nights(story, **metrics)))
    (alert,) = json.loads(command("history", "trends", "--db=h", "--json", code=1))["alerts"]
    assert list(alert["links"].values()) == [
        f"{REPOSITORY}/actions/runs/{red}",
        f"{REPOSITORY}/actions/runs/{green}",
        f"{REPOSITORY}/compare/{green:040x}...{red:040x}",
    ]
    change = f"package torch: 2.{green} -> 2.{red}"
    for text in (
        command("history", "trends", "--db=h", code=1),
        command("report", "--db=h", "--markdown=-"),
    ):
        assert change in text
        assert alert["links"]["commits"] in text


def test_what_repeats_is_stored_once_and_goes_with_its_last_result(command):
    def stored_facts():
        with closing(sqlite3.connect("h")) as db:
            return db.execute("SELECT count(*) FROM facts").fetchone()[0]

    write_history(Path("h"), with_origins(nights("...")), with_origins(nights("...", "other")))
    assert stored_facts() == 3 + 1  # each night's packages, and the driver
    command("history", "remove", "--db=h", f"--commit={2:040x}")
    assert stored_facts() == 2 + 1


@pytest.mark.parametrize("damage", ["facts SET compressed_json = 'x'", "failures SET json = '{'"])
def test_a_damaged_record_gets_one_line(command, damage):
    write_history(Path("h"), with_origins(nights(".F")))
    with closing(sqlite3.connect("h")) as db, db:
        db.execute(f"UPDATE {damage}")
    assert "h: a record in it is damaged" in command("report", "--db=h", code=2)


@pytest.mark.parametrize(
    ("verdicts", "machines", "baseline", "of_all"),
    [
        ("...", (None, None, None), [3, 2, 1], [3, 2, 1]),
        ("...", (None, "GPU-a", None), [3, 2, 1], [3, 2, 1]),
        ("...", ("GPU-a", "GPU-b", None), [1], [3, 2, 1]),
        ("..F", (None, None, "GPU-b"), [], [2, 1]),
    ],
)
def test_a_baseline_for_one_machine_leaves_out_runs_that_may_be_anothers(
    tmp_path, verdicts, machines, baseline, of_all
):
    entries = nights(verdicts, ms=[1, 2, 3])
    placed = (entry._replace(machine=m) for entry, m in zip(entries, machines, strict=True))
    with open_history(write_history(tmp_path / "h", placed)) as history:
        series = Series("t", "b200", "real")
        assert history.passing_values(series, "ms", 9, "GPU-a") == baseline
        assert history.passing_values(series, "ms", 9) == of_all


def test_a_baseline_across_machines_has_the_last_pass_of_each(tmp_path):
    entries = nights("...F.", ms=[1, 2, 3, 4, 5])
    machines = ("GPU-a", "GPU-b", "GPU-a", "GPU-b", None)
    placed = (entry._replace(machine=m) for entry, m in zip(entries, machines, strict=True))
    with open_history(write_history(tmp_path / "h", placed)) as history:
        series = Series("t", "b200", "real")
        assert history.last_passing_value_of_each_machine(series, "ms", 9) == [3, 2]
