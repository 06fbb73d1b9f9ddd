"""We replace or delete only what we can prove we wrote."""

import json
import os
import shutil
import stat
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.cli.main import main
from harness.core.lock import read_lock, update_lock
from sglang_files import write_theirs
from support import GENERATES, REPO

STORED = REPO / "tests/data/format-1"
# Each command that writes where it is told to: its inputs, and the names that it uses in a folder.
RESULTS = ["results.json", "junit.xml", "results.json.previous", "results.journal"]
WRITERS = {
    "partition --size 1 --runner cpu --history main.db --out {}": (["main.db"], [""]),
    "report merged --html {}": (["merged/junit.xml", "merged/results.json"], [""]),
    "report --db main.db --html {}": (["main.db"], [""]),
    "report --db main.db --markdown {}": (["main.db"], [""]),
    "report merged --markdown {}": (["merged/junit.xml", "merged/results.json"], [""]),
    "doctor host.json --save {}": (["host.json"], [""]),
    "history add --commit c merged --db {}": (["merged/junit.xml"], [""]),
    "merge --plan plan.json shard-0 shard-1 --out {}": (["plan.json", "shard-0"], ["", *RESULTS]),
    "run --runner cpu --history main.db --out {}": (["main.db"], ["", *RESULTS]),
    "watch --out {} -- true": (["main.db"], ["", "watch", "watch/attempt-1/command.sh"]),
    "prune --days 1e-9 {}": (["main.db"], ["attempt-1/command.sh", "attempt-1/attempt.json"]),
}
KINDS = ["input", "link to an input", "file", "link", "hard link", "pipe", "read pipe"]
FOREIGN = [b"x", b"my thesis\n", b'{"format": 1, "results": []}', b"<testsuites/>", b"\0\xff" * 60]


def snapshot(root):
    """What each path is, and holds."""
    found = {}
    for path in root.rglob("*"):
        mode = path.lstat().st_mode
        content = path.read_bytes() if stat.S_ISREG(mode) else b""
        found[path] = stat.S_IFMT(mode), path.readlink() if path.is_symlink() else content
    return found


@contextmanager
def reading(pipe):
    descriptor, done = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), threading.Event()
    received = bytearray()

    def drain():
        while not done.wait(0.01):
            take()

    def take():
        try:
            received.extend(os.read(descriptor, 1 << 20))
        except BlockingIOError:
            return

    (thread := threading.Thread(target=drain)).start()
    try:
        yield received
    finally:
        done.set()
        thread.join()
        take()
        os.close(descriptor)


def lay_out(root):
    shutil.copytree(STORED, root, ignore=shutil.ignore_patterns("quarantine.toml"))
    shutil.copy(next(STORED.rglob("host.json")), root)
    write_theirs(root, "test_x.py")
    return root


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("line", WRITERS)
@settings(max_examples=4, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_no_command_loses_what_is_at_its_output_path(command, tmp_path_factory, line, kind, data):
    os.chdir(root := lay_out(tmp_path_factory.mktemp("case") / "project"))
    inputs, names = WRITERS[line]
    given_path = root / data.draw(st.sampled_from(["target", "target.json", "target.md"]))
    path, other = given_path / data.draw(st.sampled_from(names)), root / "theirs.dat"
    other.write_bytes(data.draw(st.sampled_from(FOREIGN)))
    source = root / data.draw(st.sampled_from(inputs))
    path.parent.mkdir(parents=True, exist_ok=True)
    match kind:
        case "input":
            given_path = source
        case "link to an input":
            path.symlink_to(source)
        case "file":
            shutil.copy(other, path)
        case "link":
            path.symlink_to(other)
        case "hard link":
            path.hardlink_to(other)
        case _:
            os.mkfifo(path)
    before = snapshot(root)

    with reading(path) if kind == "read pipe" else open(os.devnull):  # noqa: PTH123
        code = main(line.format(given_path).split())

    assert code in (0, 2, 3)
    after = snapshot(root)
    for known, (type_before, content) in before.items():
        assert after[known][0] == type_before
        is_appended_to = "--markdown" in line and "input" not in kind and not code
        assert after[known][1].startswith(content) if is_appended_to else after[known][1] == content


@pytest.fixture
def stored(tmp_path, command):
    os.chdir(lay_out(tmp_path / "project"))
    return command


@pytest.mark.parametrize(
    "line",
    [
        "partition --size 1 --history main.db --out main.db",
        "report merged --html main.db",
        "report merged --html merged/results.json",
        "report merged --markdown main.db",
        "report --db main.db --markdown plan.json",
    ],
)
def test_one_kind_of_output_does_not_replace_another(stored, line):
    before = snapshot(Path())
    assert line.split()[-1] in stored(*line.split(), code=2)
    assert snapshot(Path()) == before


def test_a_report_goes_through_a_link_a_pipe_or_a_device(stored):
    Path("link").symlink_to("report.html")
    Path("report.html").chmod(0o640)
    stored("report", "shard-0", "--html=link")
    assert Path("link").is_symlink()
    assert "moe-harness: 1 passed" in Path("report.html").read_text()
    assert stat.S_IMODE(Path("report.html").stat().st_mode) == 0o640
    os.mkfifo("pipe")
    assert "nothing reads from it" in stored("report", "merged", "--html=pipe", code=2)
    with reading("pipe") as received:
        stored("report", "merged", "--html=pipe")
    assert received.rstrip().endswith(b"</html>")
    stored("report", "merged", "--html=/dev/null")
    assert Path("/dev/null").is_char_device()


def test_a_report_to_standard_output_leaves_the_shell_its_file(project):
    line = f"{project.bin}/moe-harness report {STORED}/merged --html /dev/stdout"
    project.run("-c", f"{{ echo before; {line}; echo after; }} >page", program="/bin/sh")
    lines = (project.root / "page").read_text().replace("</html>", "\n").split()
    assert (lines[0], lines[1], lines[-1]) == ("before", "<!doctype", "after")


@pytest.mark.parametrize("line", ["merge shard-0 --out data", "run --runner cpu --out data"])
def test_someone_elses_results_outlive_two_runs(stored, line):
    Path("data").mkdir()
    Path("data/results.json").write_text('{"mine": 1}')
    for _ in range(2):
        assert "data/results.json is not" in stored(*line.split(), code=2)
    assert Path("data/results.json").read_text() == '{"mine": 1}'


def test_prune_takes_only_folders_that_we_made(stored):
    Path("thesis/attempt-1").mkdir(parents=True)
    Path("thesis/attempt-1/command.sh").touch()
    stored("watch", "--", "true")
    for path in Path().rglob("*"):
        os.utime(path, (0, 0))
    deleted = json.loads(stored("prune", ".", "--json"))["deleted"]
    assert sorted(Path(folder).parts[0] for folder in deleted) == ["out", "shard-0", "shard-1"]
    assert Path("thesis/attempt-1/command.sh").exists()


def test_reruns_in_place_keep_the_first_runs_passes(box):
    box.register(
        "Variant(), Variant(tp=2)", "def test_it(server): assert Path(server.variant.name).exists()"
    )
    write_theirs(box.root, "test_x.py", main="open('../theirs')")
    box.write("TP1", "")
    box.run("run", "--continue-on-error", code=1)
    for _ in range(2):
        box.run("run", "--failed=out", code=1)
        assert list(box.outcomes().values()) == ["failed", "passed", "failed"]
    box.write("TP2", "")
    box.write("theirs", "")
    box.run("run", "--failed=out")
    assert [(r["outcome"], r["flaky"]) for r in box.results().values()] == [
        ("passed", True),
        ("passed", False),
        ("passed", True),
    ]
    assert len(box.starts()) == 5


def test_tuning_keeps_the_comments_of_a_lock_file(tmp_path):
    text = (STORED / "runners/1-gpu-h200.lock.toml").read_text()
    text = text.replace("[launch", "# above\n[launch").replace("0.946\n", "0.946  # beside\n")
    text = text.replace("basis.flags = [\n", "basis.flags = [\n    # within\n") + "# below\n"
    (path := tmp_path / "lock.toml").write_text(text)
    ((launch, entry),) = read_lock(path).items()
    new = type(entry)(0.9, entry.basis, entry.measured)
    update_lock(path, launch, new)
    update_lock(path, "another", entry)

    assert read_lock(path) == {launch: new, "another": entry}
    for word in ("Written by", "above", "beside", "within", "below"):
        assert f"# {word}" in path.read_text()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_lone_surrogate_ends_no_run(box, workers):
    body = r"""
        import warnings
        TEXT = "the model said \ud83d"
        def test_raises(server): raise ValueError(TEXT)
        def test_skips(server): pytest.skip(TEXT)
        def test_prints(server, record_property):
            print(TEXT), record_property(TEXT, TEXT), record_property("metric:" + TEXT, 1)
            assert TEXT == ""
        @pytest.mark.parametrize("text", [TEXT])
        def test_takes(text): pass
    """
    box.register(body=body.replace("\n        ", "\n") + "\n" + GENERATES)
    box.run("run", f"-n{workers}", "--pytest-arg=--junitxml=own.xml", code=1)

    assert sorted(box.outcomes().values()) == ["failed", "failed", "passed", "passed", "skipped"]
    assert box.results()["test_raises[TP1]"]["message"] == r"ValueError: the model said \ud83d"
    box.run("history", "add", "--db=h", "--commit=c", "out", "own.xml")
    box.run("report", "--db=h", "--html=report.html", "--markdown=-")


def test_a_kill_loses_no_result_of_many_quick_tests(project, command):
    body = """
        import os
        @pytest.mark.parametrize("n", range(1500))
        def test_empty(n): pass
        def test_kills(): os.kill(os.getpid(), 9)
    """
    project.register(body=body)
    project.run("run", "--runner=cpu", code=-9)
    assert "1 error, 1500 passed" in command("merge", "out", "--out=merged", code=1)


def test_results_that_were_put_off_are_saved_while_a_slow_test_runs(project):
    body = """
        @pytest.mark.parametrize("n", range(1000))
        def test_empty(n): pass
        def test_waits():
            while Path("out/junit.xml").read_text().count('value="passed"') < 1000:
                time.sleep(0.1)
    """
    project.register(body=body)
    project.finish(project.start("run", "--runner=cpu"), timeout_s=120)
    assert sorted(path.name for path in project.out.iterdir()) == ["junit.xml", "results.json"]
