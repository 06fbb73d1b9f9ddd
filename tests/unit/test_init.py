"""What `init` writes, keeps and refuses, on a machine without GPUs."""

import errno
import json
import os
import subprocess
from pathlib import Path

import pytest

from harness.core import outputs
from harness.core.outputs import create_file
from support import BIN

EXAMPLE = "registered/test_example.py"
CONFIGS = {
    "pytest.ini": "",
    ".pytest.ini": "[pytest]\n",
    "pyproject.toml": "[tool.pytest.ini_options]\n",
    "tox.ini": "[tox]\n[pytest]\n",
    "setup.cfg": "[tool:pytest]\n",
}


@pytest.fixture
def init(command, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("MOE_HARNESS_RUNNER", raising=False)
    return lambda *args: json.loads(command("init", "--json", *args))


@pytest.fixture
def refusal(init, command, tmp_path):
    def refused(*args):
        before = state_of(tmp_path)
        (line,) = command("init", *args, code=2).splitlines()
        assert state_of(tmp_path) == before
        return line

    return refused


def state_of(folder):
    return {p: (p.lstat().st_ino, p.lstat().st_mtime_ns) for p in folder.rglob("*")}


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_it_lists_what_it_wrote_and_a_second_run_changes_nothing(init, tmp_path):
    first = init("new/it's here", "--workflows")
    root = tmp_path / "new/it's here"
    assert (sorted(first["written"]), first["kept"]) == (files_in(root), [])
    assert {"pytest.ini", "runners/cpu.toml", EXAMPLE} < set(first["written"])
    entered = subprocess.check_output(["sh", "-c", f"{first['next'][0]}; pwd"], text=True)
    assert entered == f"{root}\n"

    before, second = state_of(tmp_path), init(root, "--workflows")
    assert (second["written"], second["kept"]) == ([], first["written"])
    assert state_of(tmp_path) == before


def test_the_text_names_each_file_and_the_next_commands(init, command, project):
    project.write(".gitignore", "mine\n")
    lines = command("init").splitlines()
    assert {"  wrote  pytest.ini", "  kept   .gitignore", "  moe-harness run"} < set(lines)
    assert (project.root / ".gitignore").read_text() == "mine\n"
    assert not (project.root / ".github").exists()


def test_a_project_with_tests_gets_no_example_and_keeps_a_profile_in_any_case(init, project):
    project.register()
    project.write("runners/CPU.toml", "start_timeout_s = 7")
    outcome = init()
    assert outcome["written"] == ["pytest.ini", ".gitignore"]
    assert outcome["kept"] == ["runners/CPU.toml"]


def test_a_named_runner_gets_the_profile_and_the_example(init, refusal, project):
    assert "did you mean 8-gpu-h200" in refusal("--runner=8-gpu-h2000")
    assert "runners/8-gpu-h200.toml" in init("--runner=8-gpu-h200")["written"]
    assert 'runners=["cpu", "8-gpu-h200"]' in (project.root / EXAMPLE).read_text()


@pytest.mark.parametrize("name", [*CONFIGS, "setup.py"])
def test_what_marks_the_root_already_gets_no_marker_beside_it(init, project, name):
    project.write(name, CONFIGS.get(name, ""))
    outcome = init()
    assert name in outcome["kept"]
    assert "pytest.ini" not in outcome["written"]


def test_a_file_that_does_not_configure_pytest_is_no_marker(init, project):
    project.write("tox.ini", "[tox]\n")
    project.write("setup.cfg", "[flake8]\n")
    assert "pytest.ini" in init()["written"]


@pytest.mark.parametrize("name", CONFIGS)
def test_a_parents_configuration_is_never_hidden_from_a_test(init, refusal, project, name):
    config = project.write(name, CONFIGS[name])
    project.write("old/pyproject.toml", "[project]\n")  # which loses to any configuration
    project.write("old/tests/test_old.py", "")
    assert f"{config} applies to the tests" in refusal("old")

    outcome = init("empty")
    assert "pytest.ini" in outcome["written"]
    assert str(config) in outcome["notes"][0]


def test_an_sglang_checkout_gets_no_marker_and_nothing_among_its_tests(init, refusal, project):
    project.write("test/run_suite.py", "")
    project.write("test/pytest.ini", "[pytest]\n")
    assert f"run `moe-harness init {project.root}`" in refusal("test")
    outcome = init()
    assert [name for name in outcome["written"] if name.startswith(("test", "pytest"))] == []
    assert outcome["next"][-1] == f"moe-harness run {EXAMPLE}"


@pytest.mark.parametrize(
    ("name", "make", "kind"),
    [
        ("pytest.ini", lambda path: path.symlink_to("gone"), "a link that leads nowhere"),
        ("runners", lambda path: path.symlink_to("runners"), "a link that leads nowhere"),
        ("registered", Path.touch, "a file"),
        (".github", Path.touch, "a file"),
        (".gitignore", Path.mkdir, "a folder"),
        ("pytest.ini", os.mkfifo, "a pipe"),
    ],
)
def test_what_is_in_the_way_is_named_before_anything_is_written(refusal, name, make, kind):
    make(Path(name))
    assert refusal("--workflows").startswith(f"ERROR: {name} is {kind}")


def test_the_folder_must_be_one(refusal, project):
    project.write("notes", "")
    assert "notes is a file, where the project needs a folder" in refusal("notes/project")


def test_a_deleted_folder_gives_one_line(refusal, monkeypatch, tmp_path):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert refusal() == "ERROR: the current folder has been deleted"


def test_a_file_that_appears_at_the_last_moment_is_kept(init, monkeypatch, tmp_path):
    link = os.link

    def after_a_rival(draft, path):
        if path.name == "pytest.ini":
            path.write_text("theirs")
        link(draft, path)

    monkeypatch.setattr(os, "link", after_a_rival)
    assert init()["kept"] == ["pytest.ini"]
    assert (tmp_path / "pytest.ini").read_text() == "theirs"


def test_without_hard_links_a_file_is_still_created_exclusively(monkeypatch, tmp_path):
    def refuse(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(outputs.os, "link", refuse)
    create_file(tmp_path / "new", b"first")
    (tmp_path / "link").symlink_to("gone")
    for name in ("new", "link"):
        with pytest.raises(FileExistsError):
            create_file(tmp_path / name, b"second")
    assert (files_in(tmp_path), (tmp_path / "new").read_bytes()) == (["new"], b"first")


def on_a_small_disk(project, options, script):
    if subprocess.run(["sh", "-c", "unshare -rm true"], capture_output=True).returncode:
        pytest.skip("needs unshare, and the right to make namespaces")
    script = f"mkdir disk && mount -t tmpfs -o {options} small disk && cd disk && {script}"
    env = project.env | {"PATH": f"{BIN}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    return subprocess.run(argv, cwd=project.root, env=env, capture_output=True, text=True)


def test_a_read_only_folder_gives_one_line(project):
    done = on_a_small_disk(project, "ro", "moe-harness init")
    expected = f"ERROR: {project.root}/disk/pytest.ini: Read-only file system\n"
    assert (done.returncode, done.stderr) == (2, expected)


def test_a_full_disk_leaves_only_whole_files_and_the_next_run_adds_the_rest(project):
    script = """
        moe-harness init --workflows; echo $?; find .github -type f
        mount -o remount,size=9m . && moe-harness init --workflows >/dev/null
        moe-harness init ../whole --workflows >/dev/null && diff -r . ../whole
    """
    done = on_a_small_disk(project, "size=200k", script.strip())
    (line,) = done.stderr.splitlines()
    assert line.endswith(".whl: No space left on device")
    assert (done.returncode, done.stdout) == (0, "2\n")
