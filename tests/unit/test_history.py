import json
import sqlite3
from contextlib import closing

import pytest

from harness.core import secrets
from harness.core.records import Attempt, Result, Run
from harness.results.history import database
from harness.results.history.junit import ImportOrigin, JunitReader
from harness.results.history.records import Series, Status
from harness.results.history.store import open_history
from harness.results.runs.results import write_results
from histories import junit, nights, write_history

ADD = ("history", "add", "--db=h", "--runner=r", "--commit=c", "--at=2026-05-15T00:00:00Z")


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


def test_adding_again_changes_nothing_whatever_the_time_zone(command, tmp_path):
    file = junit(tmp_path / "j.xml", "boom", **{"metric:x": 1})
    assert json.loads(command(*ADD, "--json", file)) == {"read": 1, "added": 1}
    before = dump(tmp_path / "h")
    assert "added 0 of 2" in command(*ADD, "--at=2026-05-15T02:00:00+02:00", file, file)
    assert dump(tmp_path / "h") == before


def test_our_own_run_needs_only_a_commit(command, tmp_path):
    outcomes = ["passed", "failed", "error", "not-run", "quarantined"]
    results = [
        Result(id=f"f.py::{o}[A]", launch="f.py[A]", outcome=o, attempt="a") for o in outcomes
    ]
    results[0].metrics = {"score": 0.9}
    attempt = Attempt(
        launch="f.py[A]", variant="A", model="m", runner="r", mode="rehearsal", startup_s=5
    )
    run = Run(
        runner="r",
        mode="rehearsal",
        started_at="2026-01-01T00:00:00",
        results=results,
        attempts={"a": attempt},
    )
    write_results(run, tmp_path / "out")
    command("history", "add", "--db=h", "--commit=c", "--mode=real", "out")

    with open_history(tmp_path / "h") as history:
        points = (next(history.results_after(Series(r.id, "r", "rehearsal"), 0)) for r in results)
        assert [Status(p.status).name for p in points] == [
            "PASSED",
            "FAILED",
            "ERROR",
            "SKIPPED",
            "FAILED",
        ]
        names = [(series.test, name) for series, name in history.metric_names()]
    assert names == [("f.py::passed[A]", "score"), ("f.py[A]", "startup_s")]


def test_other_tools_junit_is_understood(tmp_path):
    secrets.learn({"HF_TOKEN": "hf_secret"})
    (file := tmp_path / "j.xml").write_text(
        """<?xml version="1.0" encoding="utf-16"?><testsuites xmlns="urn:x">
        <testsuite timestamp="2026-01-01T00:00:00"><testsuite>
          <testcase classname="com.Foo" name="bar" time="1,5"><flakyFailure/></testcase>
          <testcase classname="a.test_b.TestC" name="test_d[x.y]"><error>no hf_secret</error>
            <properties><property name="metric:a">2</property>
            <property name="metric:b" value="nan"/>
          </properties></testcase></testsuite></testsuite></testsuites>""",
        encoding="utf-16",
    )
    reader = JunitReader(ImportOrigin("c", "r"))
    java, python = reader.read(file)
    assert (java.series.test, java.point.status, java.point.flaky) == (
        "com.Foo::bar",
        Status.PASSED,
        True,
    )
    assert (python.series.test, python.point.status) == (
        "a/test_b.py::TestC::test_d[x.y]",
        Status.FAILED,
    )
    assert (python.metrics, python.failure.message) == ({"a": 2}, "no <hidden>")
    assert "metric:b" in reader.warnings[0]


@pytest.mark.parametrize(
    ("declared", "mark", "encoding"),
    [
        ("ISO-8859-1", "", "latin-1"),
        ("latin-1", "", "latin-1"),
        ("windows-1252", "", "cp1252"),
        ("utf-8", "", "utf-8"),
        ("utf-8", "\ufeff", "utf-8"),
        ("utf-8", "\ufeff", "utf-16-be"),
        ("ISO-8859-1", "\ufeff", "utf-16-le"),
        ("utf-16", "", "utf-16-le"),
    ],
)
def test_junit_is_read_by_its_mark_or_else_its_declaration(tmp_path, declared, mark, encoding):
    text = f'<?xml version="1.0" encoding="{declared}"?><testsuite><testcase name="é"/></testsuite>'
    (file := tmp_path / "j.xml").write_text(mark + text, encoding)
    (entry,) = JunitReader(ImportOrigin("c", "r", 0)).read(file)
    assert entry.series.test == "é"


def test_what_did_not_run_or_broke_as_a_whole_is_no_pass(tmp_path):
    (file := tmp_path / "j.xml").write_text(
        """<?xml version="1.0" encoding="utf-8"?><testsuite name="all"><error>crashed</error>
        <testcase name="off" status="notrun" item="1"/><testcase name="ok"><flakyError/></testcase>
        <testcase classname="a.com/b_test" name="X">
          <failure message="Failed">no file</failure></testcase>
        <testcase classname="a.com/b_test" name="Y">
          <failure message="Failed">no host</failure></testcase>
        </testsuite>""",
        encoding="utf-16",
    )
    found = {e.series.test: e.point for e in JunitReader(ImportOrigin("c", "r", 0)).read(file)}
    assert [found[name].status.name for name in ("all", "off")] == ["FAILED", "SKIPPED"]
    assert found["ok"].flaky
    assert found["a.com/b_test::X"].fingerprint != found["a.com/b_test::Y"].fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid XML"),
        ("<testsuite><testcase", "not valid XML"),
        ("<html/>", "not JUnit"),
        pytest.param("<testsuite>" * 3000 + "</testsuite>" * 3000, "too deeply", id="deep"),
        ("<testsuite><testcase><failure/></testcase></testsuite>", "no name"),
    ],
)
def test_one_bad_file_is_named_and_nothing_is_added(command, tmp_path, text, message):
    (tmp_path / "bad.xml").write_text(text)
    error = command(*ADD, junit(tmp_path / "good.xml"), "bad.xml", code=2)
    assert error.startswith("ERROR: bad.xml: ")
    assert message in error
    assert not (tmp_path / "h").exists()


def test_a_collection_error_is_its_files_and_a_weak_password_renames_no_test(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "test")
    error = '<error message="collection failure">ImportError</error>'
    case = f'<testcase classname="" name="tests.test_x">{error}</testcase>'
    (file := tmp_path / "j.xml").write_text(f"<testsuite>{case}</testsuite>")
    assert JunitReader(ImportOrigin("c", "r", 0)).read(file)[0].series.test == "tests/test_x.py"


def test_a_file_adds_only_a_launchs_options_to_its_command(tmp_path):
    options = {"run_option:0": "--engine-python=/tmp/x", "run_option:1": "--engine-arg=$(x)"}
    file = junit(tmp_path / "j.xml", "boom", id="t.py", **options)
    (entry,) = JunitReader(ImportOrigin("c", "r", 0)).read(file)
    assert entry.failure.commands == ["moe-harness run t.py '--engine-arg=$(x)'"]


def test_what_is_no_history_of_ours_is_left_alone(command, tmp_path):
    file, db = junit(tmp_path / "j.xml"), tmp_path / "h"
    assert "no such history" in command("history", "trends", "--db=h", code=2)
    db.write_text("my notes" * 100)
    assert "not a database" in command(*ADD, file, code=2)
    assert db.read_text() == "my notes" * 100
    db.unlink()
    with closing(sqlite3.connect(db)) as other:
        other.execute("CREATE TABLE mine (x)")
    assert "another program's" in command(*ADD, file, code=2)


def test_a_later_schema_is_migrated_to_and_refused_by_an_earlier_release(
    command, tmp_path, monkeypatch
):
    write_history(tmp_path / "h", nights("FF"))
    with monkeypatch.context() as later:
        later.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, ("CREATE TABLE more (x)",)])
        assert "never-passed" in command("history", "trends", "--db=h", code=1)
    assert "version 2" in command("history", "trends", "--db=h", code=2)


def test_a_speed_baseline_has_only_this_series_passing_runs(tmp_path):
    stories = (
        nights(".F.", x=[1, 2, 3]),
        nights(".", runner="h200", x=[9]),
        nights(".", mode="cpu", x=[9]),
    )
    with open_history(write_history(tmp_path / "h", *stories)) as history:
        assert history.passing_values(Series("t", "b200", "real"), "x", 20) == [3, 1]
        assert history.passing_values(Series("new", "b200", "real"), "x", 20) == []
