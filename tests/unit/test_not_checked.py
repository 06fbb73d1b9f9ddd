"""The commands that start nothing must not read as good either, where they checked nothing."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness.results.history.records import DAY_S, Series, Status
from harness.results.history.store import open_history
from histories import nights, write_history
from sglang_files import add_library, write_launching

ON_H200 = 'register_cuda_ci(5, stage="nightly", runner_config="8-gpu-h200")'
GLM = "zai-org/GLM-5.1-FP8"


def their_launch(root, *flags, model=GLM, name="test_x.py"):
    main = f"popen_launch_server({model!r}, other_args={['--tp=8', *flags]})"
    add_library(root)
    return write_launching(root, "", name, ON_H200, main)


@pytest.mark.parametrize(
    "main",
    [
        "popen_launch_server('nobody/unknown')",
        "popen_launch_server(choose())",
        "start_server()",
        "unittest.main()",
    ],
)
def test_a_strict_audit_that_planned_nothing_fails(command, tmp_path, main):
    add_library(tmp_path)
    for number in range(2):
        write_launching(tmp_path, "", f"test_{number}.py", ON_H200, main)
    command("audit")
    findings = json.loads(command("audit", "--strict", "--json", code=1))["findings"]
    assert {finding["id"] for finding in findings} == {"unplanned"}


def test_audit_says_how_to_get_a_missing_config(command, tmp_path):
    their_launch(tmp_path, model="nobody/nothing")
    assert "nor on disk; try --fetch-configs" in " ".join(command("audit").split())


@pytest.mark.parametrize("flag", ["--enable-torch-compile", "--our-own-cache-gb=40"])
def test_a_launch_that_is_not_understood_gets_no_verdict(command, tmp_path, flag):
    their_launch(tmp_path, "--mem-fraction-static=0.85")
    assert json.loads(command("audit", "--strict", "--json"))["launches"][0]["verdict"] == "fits"
    their_launch(tmp_path, "--mem-fraction-static=0.85", flag)
    audit = json.loads(command("audit", "--strict", "--json", code=1))
    assert audit["launches"][0]["verdict"] is None
    assert flag.partition("=")[0] in audit["findings"][0]["message"]
    plan = "plan", f"--model={GLM}", "--runner=8-gpu-h200", "--", "--tp=8", "--mem-frac=0.85", flag
    assert command(*plan).partition("\n")[0].endswith("no verdict")


@pytest.mark.parametrize("model", [GLM, "nobody/unknown"])
def test_a_misspelt_flag_is_an_error_that_names_it(command, project, model):
    complaint = "no flag --mem-fraction-statc; did you mean --mem-fraction-static?"
    theirs = their_launch(project.root, "--mem-fraction-statc=0.99", model=model)
    assert complaint in command("audit", theirs, code=1)
    variant = "Variant(tp=8, args=['--mem-fraction-statc=0.99'])"
    ours = project.register(variant, model=f"Model({model!r})", runners=["8-gpu-h200"])
    assert complaint in project.run("audit", ours, code=1).stdout
    plan = "plan", f"--model={model}", "--runner=8-gpu-h200", "--", "--mem-fraction-statc=0.99"
    assert complaint in command(*plan, code=2)


def add(command, cases, code=0, suite='timestamp="2026-01-01"'):
    Path("j.xml").write_text(f'<testsuite name="s" {suite}>{cases}</testsuite>')
    return command("history", "add", "--db=h", "--commit=c", "--runner=r", "j.xml", code=code)


def stored():
    with open_history(Path("h")) as history:
        return [p for series in history.all_series() for p in history.results_after(series, 0)]


@pytest.mark.parametrize(
    ("attributes", "status"),
    [
        ('status="failed"', Status.FAILED),
        ('status="fail"', Status.FAILED),
        ('outcome="failed"', Status.FAILED),
        ('status="SUCCESSFUL"', Status.PASSED),
        ('status="run" result="skipped"', Status.SKIPPED),
        ('status="run" result="interrupted"', Status.ERROR),
        ('status="notrun" result="suppressed"', Status.SKIPPED),
        ('status="run" result="completed"', Status.PASSED),
    ],
)
def test_a_cases_own_status_is_read(command, attributes, status):
    add(command, f'<testcase name="t" {attributes}/>')
    assert [point.status for point in stored()] == [status]


def test_a_status_that_is_not_understood_is_refused(command):
    assert "whether 'wobbly' is a pass" in add(command, '<testcase name="t" status="wobbly"/>', 2)


def test_a_failure_that_only_its_suite_counts_is_kept(command):
    add(command, '<testcase name="t"/>', suite='timestamp="2026-01-01" failures="1"')
    assert [point.status for point in stored()] == [Status.FAILED, Status.PASSED]


def test_mochas_timestamp_is_taken(command):
    add(command, '<testcase name="t"/>', suite='timestamp="Tue, 01 Dec 2026 10:00:00 GMT"')
    assert [point.at for point in stored()] == [1796119200]


def test_a_result_from_the_future_is_refused(command):
    assert "2162-12-29 is in the future" in add(
        command, '<testcase name="t"/>', 2, 'timestamp="2162-12-29"'
    )


@pytest.mark.parametrize("was_reset", [False, True])
def test_one_that_is_stored_already_is_harmless_and_can_be_removed(command, was_reset):
    (last,) = nights(".")
    future = last._replace(point=last.point._replace(at=last.point.at + 136 * 365 * DAY_S))
    write_history(Path("h"), nights("..F"), nights("...", "other"), [future])
    if was_reset:  # as an earlier release left it
        with closing(sqlite3.connect("h")) as db, db:
            db.execute("UPDATE series SET reset_at = ? WHERE test = 't'", [future.point.at])
    alerts = json.loads(command("history", "trends", "--db=h", "--json", code=1))["alerts"]
    assert [(alert["test"], alert["kind"]) for alert in alerts] == [("t", "newly-failing")]

    assert "removed 1 result" in command("history", "remove", "--db=h", "--after=2100-01-01")
    assert "has no such result" in command("history", "remove", "--db=h", "--commit=x", code=2)
    assert "name the results" in command("history", "remove", "--db=h", code=2)
    assert "removed 2 result" in command("history", "remove", "--db=h", "--commit=c2")
    with open_history(Path("h")) as history:
        assert history.count_from_the_future() == 0
        assert len(list(history.verdicts(Series("t", "b200", "real")))) == 2


@pytest.mark.parametrize(
    "line",
    [
        "test_a.py::test_message[CUDA out of memory] PASSED  [100%]",
        "[gw0] [100%] PASSED test_a.py::TestIt::test_bind[[Errno 98] Address already in use]",
        "0.01s call     test_a.py::test_closed[EOFError]",
        "CUDA out of memory is reported ... ok",
        "=== test session starts ===\nRuntimeError: CUDA out of memory.",
    ],
)
def test_the_log_of_passing_tests_holds_no_failure(command, line):
    Path("log").write_text(f"{line}\n===== 1 passed in 0.01s =====\n")
    assert command("diagnose", "log").startswith("none")


@pytest.mark.parametrize(
    "text",
    [
        "FAILED test_a.py::test_it[EOFError] - RuntimeError: CUDA out of memory.",
        'openai.InternalServerError: status=500, content="CUDA out of memory."',
        "RuntimeError: CUDA out of memory.\n= test session starts =\n= 1 passed in 0.1s =",
        "= test session starts =\nRuntimeError: CUDA out of memory.\n= 1 failed, 1 passed in 1s =",
    ],
)
def test_a_failure_beside_them_still_counts(command, text):
    Path("log").write_text(text)
    assert command("diagnose", "log", code=1).startswith("gpu-oom")


@pytest.mark.parametrize("numbers", ["71.2 not greater than 90", "0.7 not greater than 0.9"])
def test_a_numbers_size_does_not_say_what_it_measures(command, numbers):
    Path("log").write_text(f"AssertionError: {numbers}\n")
    assert command("diagnose", "log", code=1).startswith("unknown")
