"""`bisect`, on a real git repository."""

import json
import shutil
import signal
import subprocess

import psutil
import pytest

from support import FAKES, wait_until

LAUNCHER = "sglang/launch_server.py"


class Repo:
    def __init__(self, path):
        self.path = path
        path.mkdir(exist_ok=True)
        self.git("init", "-q", "-b", "trunk")

    def git(self, *args):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=0"]
        return subprocess.check_output(["git", *identity, *args], cwd=self.path, text=True).strip()

    def commit(self, file, text):
        (self.path / file).write_text(text)
        self.git("add", file)
        self.git("commit", "-q", "--allow-empty", "-m", text[:20])
        return self.git("rev-parse", "HEAD")

    def is_as_it_was(self):
        is_bisecting = (self.path / ".git/BISECT_START").exists()
        return not is_bisecting and self.git("status", "-sb", "-uno") == "## trunk"


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "engine")


def test_it_finds_the_planted_commit_past_one_that_is_broken_otherwise(box, repo):
    shutil.copytree(FAKES / "engine", built := box.root / "built")
    box.env["PYTHONPATH"] = f"{built}:{FAKES / 'nvml'}"
    healthy = (built / LAUNCHER).read_text()
    oom = "raise SystemExit('torch.OutOfMemoryError: CUDA out of memory.')"
    states = [healthy, healthy + "#", "import no_such_module", healthy, oom, oom + "#"]
    commits = [repo.commit("launcher.py", text) for text in states]
    repo.commit("made.py", "tracked from here on")
    box.register()
    build = f"cp launcher.py {built / LAUNCHER} && echo '#' | tee -a launcher.py made.py"
    args = "registered/test_a.py[TP1]", "--repo=engine", "--good", commits[0], "--build", build
    args += ("--bad=HEAD~",)
    outcome = json.loads(box.run("bisect", *args, "--json").stdout)

    assert outcome["first_bad_commit"] == commits[4]
    verdicts = {step["commit"]: step for step in outcome["steps"]}
    assert verdicts[commits[2]]["verdict"] == "skip"
    assert "fails in another way" in verdicts[commits[2]]["reason"]
    assert repo.is_as_it_was()


def test_a_cancelled_search_leaves_no_build_running_and_the_checkout_as_it_was(project, repo):
    good, _ = repo.commit("f", "1"), repo.commit("f", "2")
    build = "echo x > f; echo $$ > ../pid; exec sleep 600"
    process = project.start("bisect", "t.py", "--repo=engine", "--good", good, "--build", build)
    pid = wait_until(lambda: (file := project.root / "pid").exists() and file.read_text().strip())
    process.send_signal(signal.SIGTERM)
    project.finish(process, code=128 + signal.SIGTERM)
    assert not psutil.pid_exists(int(pid))
    assert repo.is_as_it_was()


def test_it_refuses_a_checkout_that_it_could_harm_and_ends_that_make_no_sense(repo, command):
    good, bad = repo.commit("f", "1"), repo.commit("f", "2")

    def refusal(*args):
        return command("bisect", "t.py", "--repo=engine", "--good", good, *args, code=2)

    assert "has no commit nope" in refusal("--bad=nope")
    assert "is not an ancestor" in refusal("--good", bad, "--bad", good)
    assert "the build exited with 7" in refusal("--build=exit 7")
    assert repo.is_as_it_was()
    repo.git("bisect", "start")
    assert "is in a bisection" in refusal()
    repo.git("bisect", "reset")
    (repo.path / "f").write_text("my work")
    assert "uncommitted changes" in refusal()
    assert (repo.path / "f").read_text() == "my work"


@pytest.mark.parametrize(
    ("tracked", "ignored"), [("local.cfg", "local.cfg"), ("cfg", "cfg/mine"), ("cfg/a", "cfg")]
)
def test_it_refuses_an_ignored_file_that_an_older_commit_would_replace(
    repo, command, tracked, ignored
):
    (repo.path / tracked).parent.mkdir(exist_ok=True)
    good = repo.commit(tracked, "old")
    repo.git("rm", "-q", tracked)
    repo.commit(".gitignore", "*cfg")
    (mine := repo.path / ignored).parent.mkdir(exist_ok=True)
    mine.write_text("my work")
    assert ignored in command("bisect", "t.py", "--repo=engine", "--good", good, code=2)
    assert mine.read_text() == "my work"


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_it_refuses_an_edit_that_git_is_told_to_overlook(repo, command, mark):
    good, _ = repo.commit("f", "1"), repo.commit("g", "2")
    repo.git("update-index", mark, "f")
    (repo.path / "f").write_text("my work")
    assert mark in command("bisect", "t.py", "--repo=engine", "--good", good, code=2)
    assert (repo.path / "f").read_text() == "my work"


def test_it_keeps_an_edit_made_meanwhile_and_a_folder_that_is_not_its_own(repo, command, tmp_path):
    good, bad = repo.commit("f", "1"), repo.commit("f", "2")
    (mine := tmp_path / "out/bisect" / bad[:10] / "notes").parent.mkdir(parents=True)
    mine.write_text("my notes")
    (repo.path / "f").chmod(0o600)
    build = "--build=echo my work > f; exit 7"
    command("bisect", "t.py", "--repo=engine", "--good", good, build, code=2)

    assert repo.is_as_it_was()
    assert (repo.path / "f").stat().st_mode & 0o777 == 0o600
    assert mine.read_text() == "my notes"
    assert [file.read_text() for file in tmp_path.glob("out/bisect/displaced/*/f")] == ["my work\n"]
