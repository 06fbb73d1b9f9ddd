import json
import os
import time
from pathlib import Path

from harness.core.ownership import MARKER_FILE


def attempt(folder, days, state="stopped", size=0, record="attempt.json"):
    (folder := Path(folder)).mkdir(parents=True)
    if record != "notes.txt":
        (folder / MARKER_FILE).touch()
    (folder / record).write_text(json.dumps({"state": state}))
    (folder / "server.log").write_bytes(b"x" * size)
    for file in folder.iterdir():
        os.utime(file, (time.time() - days * 86400,) * 2)
    return folder


def test_only_old_attempts_go(command):
    old = attempt("out/a/TP8/attempt-1", 15), attempt("out/w/attempt-1", 15, record="command.sh")
    kept = attempt("out/b/attempt-2", 13), attempt("out/c/attempt-1", 99, record="notes.txt")
    elsewhere = attempt("elsewhere/attempt-1", 99)
    Path("out/link").symlink_to(elsewhere.parent.absolute())
    assert "would delete 2 of 3" in command("prune", "--dry-run")
    assert sorted(json.loads(command("prune", "--json"))["deleted"]) == list(map(str, old))
    assert sorted(path.name for path in Path("out").iterdir()) == ["b", "c", "link"]
    assert all(folder.exists() for folder in (*kept, elsewhere))


def test_a_size_limit_takes_clean_attempts_first_and_never_a_live_one(command):
    failed = attempt("out/attempt-1", 3, "failed", 1000)
    clean = attempt("out/attempt-2", 2, size=1000)
    live = attempt("out/attempt-3", 0, "serving", 1000)
    command("prune", "--max-gib", 2500 / 2**30)
    assert [folder.exists() for folder in (failed, clean, live)] == [True, False, True]
    command("prune", "--max-gib", 1 / 2**30)
    assert list(Path("out").iterdir()) == [live]


def test_bad_input_is_named(command):
    assert "absent: no such folder" in command("prune", "absent", code=2)
    assert "must be a positive number" in command("prune", "--days=-1", code=2)
