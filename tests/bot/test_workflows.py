"""The files in .github/workflows, against the command line and the security model."""

import re
import shlex
import tomllib

import pytest
from packaging.requirements import Requirement

from fake_repository import workflows
from harness.bot import history_artifact
from harness.bot.policy import GATE_JOB
from harness.cli.main import parse
from support import REPO

JOBS = {f"{file}:{name}": job for file, w in workflows().items() for name, job in w["jobs"].items()}
SCRIPTS = [step["run"] for job in JOBS.values() for step in job.get("steps", []) if "run" in step]
COMMANDS = [
    command
    for script in SCRIPTS
    for command in re.findall(r"moe-harness\b([^\n)>|;]*)", script.replace("\\\n", " "))
]


def runs_code_under_test(job):
    checkouts = [step for step in job.get("steps", []) if "checkout" in step.get("uses", "")]
    return "uses" in job or any("ref" in step["with"] for step in checkouts)


def concurrency_of(files):
    nodes = (node for workflow in files for node in (workflow, *workflow["jobs"].values()))
    return [node["concurrency"] for node in nodes if "concurrency" in node]


def needs(workflow, name):
    direct = workflow["jobs"][name].get("needs", [])
    direct = [direct] if isinstance(direct, str) else direct
    return {*direct, *(other for each in direct for other in needs(workflow, each))}


@pytest.mark.parametrize("command", sorted({" ".join(c.split()) for c in COMMANDS}))
def test_every_harness_command_parses(command):
    command = re.sub(r"\$\{\w+:\+([^}]*)}", r"\1", command)  # an option that may be left out
    words = shlex.split(re.sub(r"\$\w+|\$\{[^}]*}", "1", command))
    assert callable(parse(words).execute)


def test_the_commands_were_found():
    names = {command.split()[0] for command in COMMANDS}
    assert names >= {"bot", "partition", "run", "merge", "history", "report", "prune"}


def test_no_expression_is_expanded_in_a_shell():
    assert [script for script in SCRIPTS if "${{" in script] == []


def test_code_under_test_gets_no_privilege():
    exposed = {name: job for name, job in JOBS.items() if runs_code_under_test(job)}
    assert {"moe-suite.yml:shard", "moe-pr-test.yml:base", "moe-rerun-test.yml:list"} <= set(
        exposed
    )
    for name, job in exposed.items():
        assert job["permissions"] == {"contents": "read"}, name
        assert "github.token" not in str(job), name
        assert "secrets" not in job or name.startswith("moe-nightly.yml"), name


def test_no_job_with_write_rights_discovers_launches():
    discovers = re.compile(r"moe-harness (list|partition|run|audit|tune|prefetch|repro|bisect)\b")
    jobs = {name: job for name, job in JOBS.items() if discovers.search(str(job))}
    assert {"moe-rerun-test.yml:list", "moe-suite.yml:plan"} <= set(jobs)
    for name, job in jobs.items():
        assert job["permissions"] == {"contents": "read"}, name


@pytest.mark.parametrize("file", ["moe-pr-test.yml", "moe-rerun-test.yml"])
def test_a_pull_requests_code_waits_for_the_gate_and_cannot_save_a_cache(file):
    workflow = workflows()[file]
    assert (list(workflow["on"]), workflow["cache-mode"]) == (["workflow_dispatch"], "read")
    gate = workflow["jobs"][GATE_JOB]
    assert (gate["name"], gate["steps"][-1]["run"].split()[1:]) == (GATE_JOB, ["bot", "gate"])
    for name, job in workflow["jobs"].items():
        if runs_code_under_test(job):
            assert GATE_JOB in needs(workflow, name)
            assert not re.search(r"always|cancelled|failure", job.get("if", ""))


def test_only_the_suites_shards_are_self_hosted_and_only_from_main():
    ours = [name for name, job in JOBS.items() if job.get("runs-on") not in (None, "ubuntu-latest")]
    assert ours == ["moe-suite.yml:shard"]
    assert (JOBS[ours[0]]["needs"], JOBS[ours[0]].get("if")) == ("plan", None)
    assert "github.ref == 'refs/heads/main'" in JOBS["moe-suite.yml:plan"]["if"]


def test_every_job_has_a_limit_and_a_run_ends_well_before_its_own():
    assert all("timeout-minutes" in job for job in JOBS.values() if "steps" in job)
    shard = JOBS["moe-suite.yml:shard"]
    limits = re.findall(r"timeout --foreground -k (\d+)m (\d+)m \S*moe-harness run", str(shard))
    assert len(limits) == str(shard).count("moe-harness run") > 0
    left = int(shard["timeout-minutes"]) - sum(
        int(s.get("timeout-minutes", 0)) for s in shard["steps"]
    )
    assert all(int(grace) + int(run) + 20 <= left for grace, run in limits)


def test_what_a_team_copies_has_names_of_its_own():
    copied = {file: each for file, each in workflows().items() if file != "tests.yml"}
    for file, workflow in copied.items():
        assert file.startswith("moe-")
        assert workflow["name"].startswith("MoE ")  # SGLang's bot finds a workflow by its name
    assert all(each["group"].startswith("moe-") for each in concurrency_of(copied.values()))


def test_a_waiting_run_is_displaced_only_by_a_run_that_replaces_it():
    for each in concurrency_of(workflows().values()):
        is_one_comments = "inputs.comment" in each["group"]
        assert each.get("queue") == "max" or "cancel-in-progress" in each or is_one_comments, each
        assert not {"queue", "cancel-in-progress"} <= set(each)  # which GitHub rejects


def test_the_nightly_leaves_its_history_where_the_bot_looks():
    job = JOBS[f"{history_artifact.WORKFLOW}:record"]
    assert job["name"] == history_artifact.RECORD_JOB
    steps = job["steps"]
    uploads = {s["with"]["name"]: s["with"]["path"] for s in steps if "upload" in s.get("uses", "")}
    assert history_artifact.HISTORY_FILE in uploads[history_artifact.ARTIFACT].split()


def test_every_dependency_that_a_job_installs_is_pinned_by_its_hash():
    assert [script for script in SCRIPTS if "pip " in script] == []
    assert "--require-hashes" in (REPO / "scripts/setup").read_text()
    pins = re.findall(
        r"^(\S+)==([\w.]+).*\n +--hash", (REPO / "requirements.txt").read_text(), re.M
    )
    project = tomllib.loads((REPO / "pyproject.toml").read_text())
    for text in project["project"]["dependencies"] + project["build-system"]["requires"]:
        wanted = Requirement(text)
        assert dict(pins)[wanted.name] in wanted.specifier, "run scripts/pin"
