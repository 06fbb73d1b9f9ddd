"""The workflows that `init --workflows` writes into a repository other than the harness's own."""

import copy
import json
import re
import subprocess
import zipfile
from importlib.metadata import entry_points, version

import pytest

from actions import workflows_in
from fake_repository import workflows
from support import REPO

TOOLS = ".github/moe-harness"


@pytest.fixture
def init(command, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("MOE_HARNESS_RUNNER", raising=False)
    return lambda *args: json.loads(command("init", "--json", "--workflows", *args))


@pytest.fixture
def refusal(init, command, tmp_path):
    def refused(*args):
        before = set(tmp_path.rglob("*"))
        (line,) = command("init", "--workflows", *args, code=2).splitlines()
        assert set(tmp_path.rglob("*")) == before
        return line

    return refused


def git(*args):
    return subprocess.check_output(["git", *args], text=True)


def rows(root, file, job):
    matrix = workflows_in(root)[file]["jobs"][job]["strategy"]["matrix"]
    return [(row["runner"], row["suite"]) for row in matrix["include"]]


def test_every_path_that_they_call_is_committed_and_none_is_the_projects_own(init, project):
    own = {"scripts/setup": "exit 1", "requirements.txt": "numpy", ".gitignore": "*.whl\n*.txt\n"}
    for name, text in own.items():
        project.write(name, text)
    git("init", "-q")
    written = init()["written"]
    git("add", ".")
    assert set(written) < set(git("ls-files").split())
    assert {name: (project.root / name).read_text() for name in own} == own

    files = workflows_in(project.root)
    assert set(files) == set(workflows()) - {"tests.yml"}
    jobs = [job for workflow in files.values() for job in workflow["jobs"].values()]
    scripts = "\n".join(step.get("run", "") for job in jobs for step in job.get("steps", []))
    called = set(re.findall(r"(?:scripts|\.github|\.[\w-]*venv)/[\w./-]+", scripts))
    called |= {job["uses"].removeprefix("./") for job in jobs if "uses" in job}
    # The set-up script makes the first. The step that calls the second runs only in SGLang.
    elsewhere = {".moe-venv/bin/moe-harness", "scripts/ci/cuda/ci_install_dependency.sh"}
    assert called - set(written) == elsewhere


def test_only_the_fleet_and_the_set_up_differ_from_our_own_workflows(init, tmp_path):
    init("--runner=8-gpu-h200")
    for file, workflow in workflows_in(tmp_path).items():
        text = json.dumps(workflow).replace(f"bash {TOOLS}/setup.sh", "scripts/setup")
        theirs = json.loads(text.replace(".moe-venv/", ".venv/"))
        ours = copy.deepcopy(workflows()[file])
        if ours["jobs"].pop("solo", None):
            list(ours["jobs"].values())[-1]["needs"].remove("solo")
        for name in {"suites", "base", "extra"} & ours["jobs"].keys():
            ours["jobs"][name]["strategy"]["matrix"] = theirs["jobs"][name]["strategy"]["matrix"]
        assert theirs == ours, file
    here, cpu = ("8-gpu-h200", "nightly"), ("cpu", "nightly")
    assert rows(tmp_path, "moe-nightly.yml", "suites") == [here, cpu]
    assert [rows(tmp_path, "moe-pr-test.yml", tier) for tier in ("base", "extra")] == [
        [here],
        [cpu],
    ]


def test_the_matrices_name_the_suites_that_the_project_has(init, project):
    project.register(runners=["8-gpu-b200", "cpu"], suite=["1.10", "manual"])
    project.register(name="test_b", suite="off", disabled="it is broken")
    init()
    expected = [("8-gpu-b200", "1.10"), ("cpu", "1.10")]
    assert rows(project.root, "moe-nightly.yml", "suites") == expected
    assert '"1.10"' in (project.root / ".github/workflows/moe-nightly.yml").read_text()
    assert list(project.root.rglob("__pycache__")) == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"suite": "manual"}, "would run nothing"),
        ({"suite": "${{ secrets.HF_TOKEN }}"}, "a workflow cannot name"),
        ({"body": "import not_installed"}, "test_a.py:6: ModuleNotFoundError"),
    ],
)
def test_tests_that_no_workflow_could_run_are_refused(refusal, project, settings, cause):
    project.register(**settings)
    assert cause in refusal()


def test_in_sglangs_repository_they_need_gpus_and_its_own_files_stay(init, project):
    own = {".github/CI_PERMISSIONS.json": '{"a": {}}', ".github/actionlint.yml": "paths: {}"}
    for name, text in (own | {"test/run_suite.py": ""}).items():
        project.write(name, text)
    outcome = init()
    assert outcome["kept"] == list(own)
    assert {name: (project.root / name).read_text() for name in own} == own
    assert rows(project.root, "moe-nightly.yml", "suites") == [("1-gpu-h100", "nightly")]
    assert any(".github/actionlint.yml" in note for note in outcome["notes"])


@pytest.mark.parametrize(
    "name", [f"{TOOLS}/setup.sh", f"{TOOLS}/requirements.txt", ".github/workflows/moe-suite.yml"]
)
def test_a_file_of_the_users_under_a_name_that_they_call_is_refused(refusal, project, name):
    project.write(name, "# mine\n")
    assert f"{name} is not a file that init wrote" in refusal()


def test_edits_are_kept_and_so_is_the_wheel_of_another_release(init, project):
    init()
    (wheel,) = project.root.glob(f"{TOOLS}/*.whl")
    wheel.rename(wheel.with_name("moe_harness-0.0.1-py3-none-any.whl")).write_bytes(b"harness/")
    with (project.root / ".github/workflows/moe-nightly.yml").open("a") as file:
        file.write("# edited\n")
    outcome = init()
    assert outcome["written"] == []
    assert "another build of the harness" in outcome["notes"][0]


def test_they_follow_the_default_branch_and_belong_at_the_top(init, refusal, tmp_path):
    git("init", "-q", "--initial-branch=it's")
    assert "cannot name the branch" in refusal()
    assert f"top of a repository, which is {tmp_path}" in refusal("below")
    git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")
    init()
    assert set(re.findall(r"refs/heads/(\w+)", str(workflows_in(tmp_path)))) == {"trunk"}


def test_the_wheel_holds_the_package_and_the_pins_are_ours(init, tmp_path):
    init()
    (wheel,) = tmp_path.glob(f"{TOOLS}/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        entries = archive.read(f"moe_harness-{version('moe-harness')}.dist-info/entry_points.txt")
    shipped = {f"harness/shipped/.github/workflows/{file}" for file in workflows_in(tmp_path)}
    assert shipped | {"harness/cli/main.py", "harness/shipped/runners/cpu.toml"} < set(names)
    assert all(each.value.encode() in entries for each in entry_points(name="moe-harness"))
    pins = (tmp_path / TOOLS / "requirements.txt").read_text().partition("\n")[2]
    assert "--hash" in pins
    assert (REPO / "requirements.txt").read_text().endswith(pins)
