"""A new project from the installed wheel, on real SGLang: its first run, and its first night."""

import json
import subprocess
import zipfile

import pytest

from actions import Run
from fake_repository import FakeRepository
from github_server import GitHubServer
from installed import install, wheel

pytestmark = [pytest.mark.engine, pytest.mark.slow]


@pytest.fixture
def empty(project, tmp_path_factory):
    home = tmp_path_factory.mktemp("installed")
    install(project, wheel, home)
    project.built = next(home.glob("*.whl"))
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    project.root = project.root / "new"
    project.root.mkdir()
    project.out = project.root / "out"
    return project


def contents(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "RECORD" not in name}


def test_in_an_empty_folder_init_and_then_run_pass(empty):
    empty.run("init")
    for args in (["doctor"], ["list"], ["audit", "--strict"], ["run"]):
        empty.run(*args)
    assert list(empty.outcomes().values()) == ["passed"] * 2
    assert "2 passed" in empty.run(program="pytest").stdout


def test_the_first_night_installs_the_harness_from_the_repository(empty):
    empty.write("scripts/setup", "#!/bin/sh\nexit 1\n").chmod(0o755)
    empty.write("requirements.txt", "not a requirement\n")
    empty.run("init", "--workflows")
    (carried,) = empty.root.glob(".github/moe-harness/*.whl")
    assert contents(carried) == contents(empty.built)
    commit = "git init -qb main && git add . && git -c user.name=a -c user.email=a@b commit -qm a"
    subprocess.run(commit, shell=True, cwd=empty.root, check=True)

    with GitHubServer() as api:
        api.reset(FakeRepository())
        api.repository.add_run("moe-nightly.yml", event="schedule")
        night = Run(api, empty, "schedule", {})
        conclusions = night.perform()
        api.shutdown()
    jobs = ["history", *(f"cpu nightly / {job}" for job in ("plan", "shard 0", "merge")), "record"]
    assert conclusions == dict.fromkeys(jobs, "success"), "\n".join(night.log)
    assert api.defects == []
    merged = night.artifact("results.cpu.nightly").read("cpu.nightly/merged/results.json")
    assert [result["outcome"] for result in json.loads(merged)["results"]] == ["passed"] * 2
    assert "2 passed" in night.summaries["record"]
    assert "main.db" in night.artifact("history").namelist()
