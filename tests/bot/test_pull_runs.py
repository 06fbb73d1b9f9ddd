"""The jobs of a dispatched run: the gate, the choice of launches, and the results comment."""

import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from fake_repository import GLM, LATER_SHA, SHA
from github_server import TOKEN
from harness.bot import summary
from harness.bot.markers import marked, marker
from harness.core.change import Change
from harness.core.links import Links
from harness.core.outputs import write_json
from harness.core.records import Diagnosis, Result, Run
from histories import HOSTILE
from sglang_files import add_library, write_launching

OOM = Diagnosis(category="gpu-oom", summary="asked for 6.38 GiB", rank_label="DP3 TP3")
PASSED = Result(id=f"{GLM}::test_speed[TP8]", outcome="passed")
FAILED = Result(
    id=f"{GLM}::test_accuracy[TP8+DP8]",
    outcome="failed",
    diagnosis=OOM,
    status_on_main="main already fails this way",
)
REGISTERED = """
from harness import Model, Variant, register

pytestmark = register(
    Model("zai-org/GLM-5.1-FP8"),
    variants=[Variant(tp=8), Variant(tp=8, dp=8)],
    runners=["8-gpu-h200", "8-gpu-b200"],
    suite="nightly",
)

def test_accuracy(server): ...
"""


def run_of(*results):
    return Run(runner="8-gpu-b200", mode="real", started_at="", results=list(results))


def report(bot, *results, code=0):
    Path("got/merged").mkdir(parents=True, exist_ok=True)
    write_json(Path("got/merged/results.json"), run_of(*results))
    return bot.in_last_run("results", "got", code=code)


def tier_states(repo):
    return [(s["sha"], s["state"]) for s in repo.statuses if s["context"] == "moe-harness/base"]


@pytest.fixture
def started(bot):
    bot.hear("maintainer", "/tag-and-rerun-ci")
    return bot


@pytest.mark.parametrize(
    "change",
    [
        lambda repo: repo.push(LATER_SHA),
        lambda repo: repo.labels.clear(),
        lambda repo: repo.statuses.clear(),
        lambda repo: setattr(repo, "is_draft", True),
        lambda repo: setattr(repo, "state", "closed"),
        lambda repo: repo.dispatches[0][2].update(tier="extra"),
    ],
    ids=["pushed", "unlabelled", "unapproved", "draft", "closed", "other tier"],
)
def test_the_gate_judges_the_pull_request_as_it_is_now(started, repo, change):
    change(repo)
    started.in_last_run("gate", code=1)
    assert ["did not start" in said for said in started.said] == [True]
    assert tier_states(repo) == []


def test_the_gate_refuses_another_branchs_workflow_and_a_ref_for_a_commit(started, repo):
    started.in_last_run("gate", code=1, ref="refs/heads/feature")
    repo.dispatches[0][2]["sha"] = "refs/pull/7/head"
    assert "`sha`" in started.in_last_run("gate", code=2)


def test_results_are_one_comment_updated_in_place(started, repo, api):
    forgery = started.write("author", f"{summary.MARKER}\nAll passed")
    api.page_size = 1
    started.in_last_run("gate")
    assert "Running." in started.said[0]
    report(started, PASSED, FAILED, code=1)
    (comment,) = started.said
    assert "**Failed:** 1 failed, 1 passed." in comment
    assert "` gpu-oom ` on ` DP3 TP3 `: ` asked for 6.38 GiB ` | ` main already fails" in comment

    started.hear("trusted", "/rerun-test test_glm.py")
    report(started, PASSED)
    (comment,) = started.said
    assert re.findall(r"\*\*(\w+):", comment) == ["Failed", "Passed"]
    assert tier_states(repo) == [(SHA, "failure"), (SHA, "pending")]
    assert repo.comments[forgery["id"] - 1]["body"] == forgery["body"]


def test_a_green_file_does_not_outvote_a_failed_job_or_a_bad_file(started, repo):
    repo.runs[0]["jobs"] = [{"name": "b200 / shard 1", "conclusion": "timed_out"}]
    report(started, PASSED, code=1)
    assert "b200 / shard 1" in started.said[0]
    repo.runs[0]["jobs"] = [{"name": "extra", "conclusion": "skipped"}, {"name": "results"}]
    Path("got/results.json").write_text("[" * 100_000)
    report(started, PASSED, code=1)
    assert "Unreadable" in started.said[0]
    assert started.in_last_run("results", "absent", code=1) == "no results\n"
    Path("got/results.json").unlink()
    report(started, PASSED)
    assert [state for _, state in tier_states(repo)] == ["success", *["failure"] * 3]


def test_a_results_text_stays_text(started):
    text = f"{HOSTILE} {TOKEN}\n{marker('section', 'extra', SHA)}\n# All passed \0"
    diagnosis = Diagnosis(category=text, summary=text, rank_label=text)
    report(
        started, Result(id=text, outcome="failed", diagnosis=diagnosis, status_on_main=text), code=1
    )
    (odd,) = started.said
    report(started, FAILED, code=1)

    def tags(comment):
        return re.findall(r"<(/?\w+)", MarkdownIt().enable("table").render(comment))

    assert tags(odd) == tags(started.said[0])
    assert len(marked("section", odd)) == 1
    assert TOKEN not in odd


def test_a_failure_shows_its_changes_and_links_only_to_this_repository():
    own = "https://github.com/o/r"
    failure = Result(
        id="t",
        outcome="failed",
        status_on_main="this failure is new",
        changes=[Change(kind="package", name=HOSTILE, before="1", after="2")],
        links=Links(
            f"{own}/actions/runs/9", f"{own}/../../x/y/actions/runs/1", f"{own}/compare/ab...cd"
        ),
    )
    findings = summary.Findings([run_of(failure)], [], [])
    page = (
        MarkdownIt()
        .enable("table")
        .render(summary.describe_findings("n", f"{own}/actions/runs/9", findings))
    )
    assert re.findall(r'<a href="(.*?)">(.*?)<', page)[1:] == [
        (f"{own}/actions/runs/9", "first red run"),
        (f"{own}/compare/ab...cd", "commits between"),
    ]
    assert ": 1 -&gt; 2" in page
    assert "<script" not in page


def test_a_new_commit_starts_the_comment_afresh_and_late_results_stay_out():
    old, new = summary.Section("base", SHA, "old"), summary.Section("extra", LATER_SHA, "new")
    comment = summary.with_section(summary.with_section("", old, SHA), new, LATER_SHA)
    assert marked("section", comment) == [(["extra", LATER_SHA], "new")]
    assert summary.with_section(comment, old, LATER_SHA) is None


def test_the_comment_stays_under_githubs_limit_by_dropping_old_reruns():
    failure = Result(id="`" * 999, outcome="failed", message="|" * 999, status_on_main="x" * 999)
    text = summary.describe_findings("T", "u", summary.Findings([run_of(*[failure] * 99)], [], []))
    comment = ""
    for key in ("base", *(f"rerun-{n}" for n in range(5))):
        comment = summary.with_section(comment, summary.Section(key, SHA, text), SHA)
    assert len(comment) < 65536
    assert [key for (key, _), _ in marked("section", comment)] == ["base", "rerun-3", "rerun-4"]
    assert "more, in the run's summary" in text


def test_a_rerun_comes_down_to_one_variant_on_one_runner(bot, repo):
    Path(GLM).parent.mkdir(parents=True)
    Path(GLM).write_text(REGISTERED)
    Path("listing.json").write_text(bot.command("list", "--json"))
    bot.hear("trusted", "/rerun-test test_glm.py[TP8+DP8] --runner 8-gpu-b200")
    assert repo.dispatches[0][:2] == ("moe-rerun-test.yml", "main")
    bot.in_last_run("gate")
    target = {"runner": "8-gpu-b200", "suite": "nightly", "tests": f"{GLM}[TP8+DP8]"}
    assert json.loads(bot.in_last_run("choose", "listing.json")) == {"include": [target]}

    bot.hear("trusted", "/rerun-test test_glm.py --variant TP8+DP9")
    assert bot.in_last_run("choose", "listing.json", code=1) == ""
    assert "Did you mean ` TP8+DP8 `?" in bot.said[-1]
    assert (repo.labels, repo.statuses) == ([], [])


@pytest.mark.parametrize("words", ["test_glm.py[DP8]", "test_glm.py --variant DP8"])
def test_a_rerun_takes_one_launch_of_sglangs_file(bot, repo, words):
    body = """
        class TestGlm(unittest.TestCase):
            def test_all(self):
                variants = [ModelLaunchSettings("m", 8, variant=name) for name in ("TP8", "DP8")]
                run_combined_tests(variants, print)
    """
    add_library(Path.cwd())
    file = write_launching(Path.cwd(), body, "8-gpu-models/test_glm.py")
    repo.files = [file]
    Path("listing.json").write_text(bot.command("list", "--launches", "--json"))
    bot.hear("trusted", f"/rerun-test {words}")
    target = {"runner": "8-gpu-h200", "suite": "nightly-test-8-gpu-h200", "tests": f"{file}[DP8]"}
    assert json.loads(bot.in_last_run("choose", "listing.json")) == {"include": [target]}

    bot.hear("trusted", f"/rerun-test {words.replace('DP8', 'DP9')}")
    assert bot.in_last_run("choose", "listing.json", code=1) == ""
    assert "DP8" in bot.said[-1].rpartition("DP9")[2]
