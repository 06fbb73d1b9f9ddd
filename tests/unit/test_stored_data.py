"""What each release stored opens whole. The files in tests/data/format-1 are never rewritten."""

import json
import shutil
import tomllib
from pathlib import Path

import msgspec
import pytest

from harness.core import secrets
from harness.core.files import read_record
from harness.core.lock import read_lock
from harness.core.quarantine import Quarantine
from harness.core.records import Attempt, Run, ShardPlan
from harness.core.runner import load_runners
from harness.diagnose.diagnosis import project_signatures
from harness.results.runs.results import is_pending, pending_result, read_results, write_results
from harness.runtime.doctor.rule import load_rules
from harness.runtime.doctor.snapshot import read_snapshots
from support import REPO

OOM = Path("shard-1/registered/test_a/oom/attempt-1")


@pytest.fixture(autouse=True)
def _stored(command, tmp_path):
    shutil.copytree(REPO / "tests/data/format-1", tmp_path, dirs_exist_ok=True)


def assert_holds(opened, stored):
    """A later release may add keys, and must keep every value."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(opened[key], value)
    elif isinstance(stored, list):
        for pair in zip(opened, stored, strict=True):
            assert_holds(*pair)
    else:
        assert opened == stored


@pytest.mark.parametrize(
    ("file", "read"),
    [
        ("plan.json", lambda path: read_record(path, ShardPlan)),
        (OOM / "attempt.json", lambda path: read_record(path, Attempt)),
        (OOM / "host.json", lambda path: {"format": 1, "nodes": read_snapshots(path)}),
        ("runners/1-gpu-h200.lock.toml", lambda path: {"format": 1, "launch": read_lock(path)}),
        ("runners/1-gpu-h200.toml", lambda path: load_runners(Path())["1-gpu-h200"]),
        (
            "signatures/own.toml",
            lambda path: {"format": 1, "signature": project_signatures(Path())[:1]},
        ),
    ],
)
def test_a_record_opens_whole(file, read):
    loads = tomllib.loads if str(file).endswith(".toml") else json.loads
    assert_holds(msgspec.to_builtins(read(Path(file))), loads(Path(file).read_text()))


@pytest.mark.parametrize("file", ["merged/results.json", "shard-0/results.json"])
def test_results_open_whole_in_the_newest_format(file):
    stored = json.loads(Path(file).read_text())
    assert_holds(msgspec.to_builtins(read_results(Path(file))), stored | {"format": 2})


@pytest.mark.parametrize(
    ("message", "incomplete", "code"),
    [
        ("the run ended before this test finished", "unfinished", 1),
        ("shard 0 of 2 left no results", "lost", 1),
        ("no GPU is free", None, 3),
    ],
)
def test_only_format_1_keeps_a_results_state_in_its_message(command, message, incomplete, code):
    file = Path("shard-0/results.json")
    stored = json.loads(file.read_text())
    (result,) = stored["results"]
    result |= {"id": result["launch"], "outcome": "error", "message": message}
    stored["units"] = []
    merge = "merge", "shard-0", "shard-1", "--out=merged"

    file.write_text(json.dumps(stored))
    assert read_record(file, Run).results[0].incomplete == incomplete
    command(*merge, code=code)
    merged = json.loads(Path("merged/results.json").read_text())
    assert merged["format"] == 2
    assert {each["incomplete"] for each in merged["results"]} == {incomplete, None}

    file.write_text(json.dumps(stored | {"format": 2}))
    assert read_record(file, Run).results[0].incomplete is None
    command(*merge, code=3)


def test_a_password_does_not_hide_a_results_state(tmp_path):
    secrets.learn({"DB_PASSWORD": "unfinished"})
    run = Run(runner="cpu", mode="cpu", started_at="", results=[pending_result("a.py", "a.py")])
    write_results(run, tmp_path)
    assert is_pending(read_results(tmp_path).results[0])


def test_a_quarantine_and_a_rule_open_whole():
    (entry,) = Quarantine.of_project(Path()).entries
    (stored,) = tomllib.loads(Path("quarantine.toml").read_text())["quarantine"]
    assert_holds(msgspec.structs.asdict(entry), stored)
    assert "old-libmlx5" not in [rule.id for rule in load_rules(Path()) if rule.severity != "off"]


def test_the_history_gives_the_same_alerts_and_takes_more(command):
    trends = json.loads(command("history", "trends", "--db=main.db", "--json", code=1))
    assert_holds(trends, json.loads(Path("trends.json").read_text()))
    command("report", "--db=main.db", "--html=report.html")
    assert "Memory of GPU 0" in Path("report.html").read_text()
    add = "history", "add", "--db=main.db", "merged"
    assert "added 0 of 2" in command(*add, "--commit=night-2", "--at=2026-12-02")
    assert "added 2 of 2" in command(*add, "--commit=night-3", "--at=2026-12-03")


def test_shards_merge_as_they_did(command):
    before = json.loads(Path("merged/results.json").read_text())
    command("merge", "--plan=plan.json", "shard-0", "shard-1", "--out=merged")
    assert_holds(json.loads(Path("merged/results.json").read_text()), before | {"format": 2})


def test_an_attempt_keeps_its_fingerprint_and_can_be_replayed(command):
    stored = json.loads((OOM / "attempt.json").read_text())["diagnosis"]["fingerprint"]
    assert stored in command("diagnose", OOM, code=1)
    assert "--mem-fraction-static 0.995" in command(
        "repro", OOM, "--dry-run", "--model=zai-org/GLM-5-FP8"
    )


def test_a_lock_entry_in_which_too_much_was_hidden_stays_fresh():
    (entry,) = read_lock(Path("runners/1-gpu-h200.lock.toml")).values()
    then, now = (
        msgspec.structs.replace(entry.basis, flags=[f"--speculative-token-map {value}"])
        for value in ("<hidden>", "maps/hot_ids.pt")
    )
    assert now.changes_since(then) == []
    assert now.changes_since(entry.basis)
