"""The workflows' own steps, on real SGLang: a night with a fault, a comment, and a rerun."""

import json

import pytest

from actions import Run
from fake_repository import BOT, PULL, FakeRepository
from github_server import GitHubServer

pytestmark = [pytest.mark.engine, pytest.mark.slow]

FILE = "registered/test_a.py"
VARIANTS = "Variant(name='A'), Variant(name='B'), Variant(name='C', tp=2)"
TESTS = """
import os, psutil

def test_parity(server):
    checks.parity(server, tolerance=0.001)

def test_generates(server):
    if os.path.exists(os.environ["FAULT"]):
        for process in psutil.Process().children(recursive=True):
            if process.cmdline()[:1] == ["sglang::scheduler_TP1"]:
                process.kill()
    checks.generates(server)
"""
SUITE = "cpu nightly"


@pytest.fixture
def api():
    with GitHubServer() as server:
        server.reset(FakeRepository())
        yield server
        server.shutdown()
    assert server.defects == []


def started_by(run, shard):
    """The variants that left evidence."""
    files = run.artifact(f"shard.cpu.nightly.{shard}").namelist()
    return sorted(file.split("/")[-3] for file in files if file.endswith("attempt.json"))


def merged(run):
    text = run.artifact("results.cpu.nightly").read("cpu.nightly/merged/results.json")
    return {result["id"].partition("::")[2]: result for result in json.loads(text)["results"]}


def test_a_night_with_a_fault_its_comment_and_its_rerun(project, api, tmp_path_factory):
    repo, fault = api.repository, tmp_path_factory.mktemp("fault") / "armed"
    project.env["FAULT"], repo.files = str(fault), [FILE]
    project.register(VARIANTS, TESTS, est_time=6000)  # so two fit the workflow's budget
    setup = f"#!/bin/sh\nln -s {project.bin.parent} .venv\n"
    project.write("scripts/setup", setup).chmod(0o755)
    fault.touch()

    repo.add_run("moe-nightly.yml", event="schedule")
    night = Run(api, project, "schedule", {}, [{"runner": "cpu", "suite": "nightly"}])
    assert night.perform() == {
        "history": "success",
        f"{SUITE} / plan": "success",
        f"{SUITE} / shard 0": "failure",
        f"{SUITE} / shard 1": "success",
        f"{SUITE} / merge": "failure",
        "record": "success",
    }, "\n".join(night.log)
    assert (started_by(night, "0.1"), started_by(night, "1.1")) == (["A", "C"], ["B"])
    results = merged(night)
    diagnosis = results.pop("test_generates[C]")["diagnosis"]
    assert (diagnosis["category"], diagnosis["rank"]) == ("rank-died", 1)
    assert [result["outcome"] for result in results.values()] == ["passed"] * 5
    assert "parity_logprob_error" in results["test_parity[B]"]["metrics"]  # judged across shards
    for job in (f"{SUITE} / merge", "record"):
        assert "1 failed, 5 passed" in night.summaries[job]
    assert b"rank-died on cpu" in night.artifact("history").read("report.html")

    repo.wait(minutes=1)
    comment = repo.add_comment("maintainer", "/rerun-test test_a.py[C]")
    issue = {"number": PULL, "user": {"login": "author"}, "pull_request": {"url": "https://a.test"}}
    event = {"action": "created", "comment": comment, "issue": issue}
    repo.add_run("moe-slash-commands.yml", event="issue_comment")
    assert Run(api, project, "issue_comment", event).perform() == {"answer": "success"}
    ((_, ref, inputs),) = repo.dispatches
    asked = Run(api, project, "workflow_dispatch", {"inputs": inputs, "ref": ref})
    assert asked.perform()["results"] == "failure", "\n".join(asked.log)
    assert started_by(asked, "0.1") == ["C"]
    (reply,) = (each["body"] for each in repo.comments if each["user"]["login"] == BOT)
    assert "` rank-died ` on ` TP1 `" in reply
    assert "main already fails this way" in reply

    fault.unlink()
    rerun = dict.fromkeys([f"{SUITE} / shard 0", f"{SUITE} / merge", "record"], "success")
    assert night.perform() == rerun, "\n".join(night.log)
    assert started_by(night, "0.2") == ["C"]
    assert [id for id, result in merged(night).items() if result["flaky"]] == ["test_generates[C]"]
    assert [result["outcome"] for result in merged(night).values()] == ["passed"] * 6
    assert [issue["title"] for issue in repo.issues] == [f"flaky on cpu: {FILE}::test_generates[C]"]
