from hypothesis import given
from hypothesis import strategies as st
from junitparser import JUnitXml

from harness.core.records import Result, Run
from harness.core.tables import format_metric
from harness.results.report.terminal import closing_report, failure_reports
from harness.results.runs.junit import render_junit


def run_of(*results):
    return Run(runner="cpu", mode="cpu", started_at="2026-01-01T00:00:00", results=list(results))


def junit_cases(run, folder):
    (folder / "junit.xml").write_bytes(render_junit(run))
    (suite,) = JUnitXml.fromfile(str(folder / "junit.xml"))
    return list(suite)


def test_junit_names_tests_as_pytest_does(tmp_path):
    run = run_of(Result(id="registered/a/test_b.py::TestC::test_d[TP2-x::y]", outcome="passed"))
    (case,) = junit_cases(run, tmp_path)
    assert (case.classname, case.name) == ("registered.a.test_b.TestC", "test_d[TP2-x::y]")
    assert case.is_passed


@given(st.text(st.characters()))
def test_any_text_gives_valid_junit(tmp_path_factory, text):
    result = Result(id="f.py::t", outcome="failed", message=f"<a>&\x1b{text}", details=text)
    (case,) = junit_cases(run_of(result), tmp_path_factory.mktemp("junit"))
    assert case.result[0].message.startswith("<a>&\\x1b")


def test_the_table_keeps_text_that_looks_like_markup(tmp_path):
    run = run_of(Result(id="f.py::t[red]", launch="f.py[red]", outcome="passed"))
    assert "f.py[red]" in closing_report(run, tmp_path)


def test_a_shared_cause_is_reported_once(tmp_path):
    run = run_of(*(Result(id=name, launch="l", outcome="failed", details="why") for name in "ab"))
    assert list(failure_reports(run, tmp_path)) == ["a\nb\n  why\n"]


def test_a_large_metric_is_written_out_whole():
    values = (13.0612, 99_999.7, 293_696.0, -3_715_691.0, 1e100)
    assert list(map(format_metric, values)) == ["13.061", "100000", "293696", "-3715691", "1e+100"]
