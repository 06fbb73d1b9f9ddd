"""A start's memory, from its log through JUnit and the history to `audit` and `report`."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace
from packaging.version import Version

from forecasts import GLM, RUNNERS
from harness import Model, Variant
from harness.core.lock import LockEntry, Measurement, lock_file, update_lock
from harness.core.memory_record import MEMORY_PROPERTY, MemoryFigures, MemoryRecord
from harness.core.records import Attempt, Diagnosis, Result, Run
from harness.core.registration import Launch, Registration
from harness.engines.logged_sizes import weights_and_pools_gib
from harness.results.history.records import Series
from harness.results.history.store import open_history
from harness.results.runs.junit import render_junit
from harness.runtime.host.leases import Leases
from harness.runtime.options import RunOptions
from harness.serving.fraction import basis_of
from harness.serving.memory_account import with_measurement
from harness.serving.resolved_launch import resolve
from harness.suites.audit.describe import describe_audit
from harness.suites.audit.rules import apply_rules
from harness.suites.audit.suite import survey
from histories import HOSTILE
from support import LOGS, REPO

B200, ID, VERSION = "8-gpu-b200", "a.py[TP8+DP8]", Version("0.5.12")
PREDICTED = MemoryFigures(weights_gib=100, pools_gib=50, kv_tokens=1_000_000, headroom_gib=5)


def glm(fraction=None, model=GLM, **variant):
    variant = Variant(tp=8, dp=8, **variant)
    return Launch(
        "a.py", Registration(Model(model), [variant], [B200], "s", mem_fraction=fraction), variant
    )


def basis(launch):
    return basis_of(
        resolve(launch, RunOptions(Path(), Path(), RUNNERS[B200], [], Leases(Path(), 0))), VERSION
    )


@pytest.fixture
def add(command):
    """Adds one night's run of a launch to main.db."""

    def night(day, fraction, headroom_gib=None, launch=None, mode="real", id=ID, **more):
        facts = {"outcome": "served" if headroom_gib else "oom", "predicted": PREDICTED}
        facts["measured"] = MemoryFigures(weights_gib=100.5, headroom_gib=headroom_gib)
        record = MemoryRecord(fraction=fraction, basis=basis(launch or glm()), **facts | more)
        attempt = Attempt(launch=id, variant="", model=GLM, runner=B200, mode=mode, memory=record)
        run = Run(runner=B200, mode=mode, started_at=f"2026-05-{day:02}", attempts={"a": attempt})
        run.results = [Result(id="a.py::test_a", outcome="passed")]
        Path("junit.xml").write_bytes(render_junit(run))
        command("history", "add", "--db=main.db", f"--commit=c{day}", "junit.xml")
        return record

    return night


def audit(launch, version=VERSION):
    with open_history(Path("main.db")) as history:
        suite = survey([launch], Path(), RUNNERS, version, history=history)
    findings = apply_rules(suite)
    return [finding.id for finding in findings], describe_audit(suite, findings)


def lock(fraction, day):
    measured = Measurement(at=f"2026-05-{day:02}", headroom_gib=2.3, margin_gib=2, starts=[])
    update_lock(lock_file(Path(), B200), ID, LockEntry(fraction, basis(glm()), measured))


def log_text(name):
    return gzip.decompress((LOGS / f"{name}.log.gz").read_bytes()).decode()


def test_sizes_from_real_logs():
    assert weights_and_pools_gib(log_text("h200-0.5.17-fraction-0.80").splitlines()) == (
        30.14,
        81.73,
    )
    assert weights_and_pools_gib(["nothing"]) == (None, None)


def test_ranks_are_told_apart_and_a_draft_is_added():
    lines = """
        [12:00 DP0 TP0] Load weight end. avail mem=50.00 GB, mem usage=80.00 GB.
        [12:00 DP1 TP1] Load weight end. avail mem=49.00 GB, mem usage=81.00 GB.
        [12:01 DP0 TP0] Memory pool end. avail mem=20.00 GB
        [12:01 DP1 TP1] Memory pool end. avail mem=19.00 GB
        [12:02 DP1 TP1] Load weight end. avail mem=16.00 GB, mem usage=3.00 GB.
        [12:03 DP1 TP1] Memory pool end. avail mem=15.50 GB
    """
    assert weights_and_pools_gib(lines.splitlines()) == (84, 30.5)


@pytest.mark.parametrize(
    ("failure", "outcome"),
    [
        (Diagnosis(category="gpu-oom", facts={"requested_gib": 3, "free_gib": 1}), "oom"),
        (Diagnosis(category="gpu-oom", facts={"others_gib": 40}), None),
        (Diagnosis(category="kv-pool-too-small"), "pool-too-small"),
        (Diagnosis(category="rank-died"), None),
    ],
)
def test_only_a_failure_of_its_own_memory_is_a_measurement(tmp_path, failure, outcome):
    attempt = Attempt(
        launch=ID, variant="", model="", runner=B200, mode="real", least_headroom_gib=1
    )
    record = with_measurement(
        MemoryRecord(fraction=0.9, basis=basis(glm())), attempt, failure, tmp_path / "no.log"
    )
    assert (record.outcome, record.measured) == (outcome, MemoryFigures())
    assert record.lacking_gib == (2 if outcome == "oom" else 0)


def test_a_record_survives_junit_and_adding_it_twice(add):
    record = add(1, 0.9, 3, glm(args=[f"--chat-dir={HOSTILE}\x01"]))
    add(1, 0.9, 3, glm(args=[f"--chat-dir={HOSTILE}\x01"]))
    with open_history(Path("main.db")) as history:
        assert [each.record for each in history.memory(Series(ID, B200, "real"))] == [record]


def test_a_pass_clears_a_predicted_oom_and_says_so(add):
    add(1, 0.9, 3)
    found, text = audit(glm(0.9))
    assert found == []
    assert "corrected by the real run of 2026-05-01 at c1" in text
    assert "at 0.9 that run left 3.0 GiB free; the plan alone gives oom" in text


def test_the_newest_measurement_counts_and_an_oom_is_one(add):
    add(2, 0.8)
    add(1, 0.8, 20)
    found, text = audit(glm(0.8))
    assert found == ["oom"]
    assert "(planner, corrected by the real run of 2026-05-02 at c2)" in text
    add(3, 0.8, 20, mode="solo", uncertainty_gib=1.5)
    assert audit(glm(0.8))[0] == []


def test_a_solo_measurement_may_leave_it_tight(add):
    add(1, 0.9, 2.5, mode="solo", uncertainty_gib=3)
    found, text = audit(glm(0.9))
    assert found == ["tight"]
    assert "2.5 +/- 3.0 GiB" in text
    assert f"to settle it: moe-harness tune '{ID}' --solo --runner {B200} --start 0." in text


@pytest.mark.parametrize(
    "other",
    [
        {"launch": glm(args=["--page-size=1"])},
        {"launch": glm(model="zai-org/GLM-5-FP8")},
        {"id": "b.py[TP8+DP8]"},
        {"free_gib": 100},
        {"outcome": None},
    ],
)
def test_a_measurement_of_something_else_corrects_nothing(add, other):
    add(1, 0.9, 3, **other)
    found, text = audit(glm(0.9))
    assert (found, "corrected" in text) == (["oom"], False)


def test_a_measurement_goes_stale_with_the_release(add):
    add(1, 0.8)
    assert audit(glm(0.8), Version("1.0.1"))[0] == []


@pytest.mark.parametrize("words", [("reset", ID), ("remove", "--commit=c1")])
def test_a_measurement_can_be_taken_back(add, command, words):
    add(1, 0.8)
    command("history", *words, "--db=main.db")
    assert audit(glm(0.8))[0] == []


def test_only_a_later_failure_beats_a_lock_entry(add):
    lock(0.85, day=2)
    add(1, 0.85)
    assert audit(glm())[0] == []
    add(3, 0.85)
    found, text = audit(glm())
    assert (found, "recommended: 0.85 " in text) == (["oom"], False)


def test_a_lock_entry_is_recommended_over_the_planner(add):
    add(1, 0.9)
    lock(0.883, day=2)
    assert "recommended: 0.883 (lock file)" in audit(glm(0.9))[1]


def test_a_launch_that_the_planner_refuses_is_judged_by_its_last_failure(add):
    add(1, 0.9, launch=glm(model="a/unknown"), fraction_from_log=0.86)
    found, text = audit(glm(0.9, "a/unknown"))
    assert (found, "recommended: 0.86 (log alone)" in text) == (["oom", "unplanned"], True)
    assert audit(glm(0.85, "a/unknown"))[0] == ["unplanned"]


def test_the_report_shows_where_the_planner_is_off(add, command):
    add(1, 0.9, 9, id="right.py[A]")
    add(1, 0.9, id="a.py[<img src=x> | b]")
    add(1, 0.9, 5, id="heavy.py[A]", predicted=replace(PREDICTED, weights_gib=90))
    text = command("report", "--db=main.db", "--html=report.html", "--markdown=-")
    assert "The planner is off in 2 of 3 measured launch(es)." in text
    assert "| 5.00 → OOM | headroom |" in text
    assert "| 90.00 → 100.50 |" in text
    assert "right.py" not in text
    page = Path("report.html").read_text()
    assert "right.py[A]" in page
    assert "<img" not in page


def test_a_damaged_record_is_left_out_and_the_results_are_kept(add, command):
    add(1, 0.9, 3)
    file = Path("junit.xml")
    file.write_text(file.read_text().replace(":0.9,", ":90,"))
    assert MEMORY_PROPERTY in file.read_text()
    assert "added 1 of 1" in command(
        "history", "add", "--db=main.db", "--commit=z", "--at=2026-06-01", file
    )
    with open_history(Path("main.db")) as history:
        assert len(list(history.memory(Series(ID, B200, "real")))) == 1


def test_an_older_history_is_read_untouched_and_gets_its_table_with_a_write(add, command):
    before = Path(shutil.copy(REPO / "tests/data/format-1/main.db", "main.db")).read_bytes()
    trends = json.loads(command("history", "trends", "--db=main.db", "--json", code=1))
    assert audit(glm(0.9))[0] == ["oom"]
    assert Path("main.db").read_bytes() == before
    add(1, 0.9, 3)
    assert audit(glm(0.9))[0] == []
    after = json.loads(command("history", "trends", "--db=main.db", "--json", code=1))
    assert [alert for alert in trends["alerts"] if alert not in after["alerts"]] == []
    with closing(sqlite3.connect("main.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
