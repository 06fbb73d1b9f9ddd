import re

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from harness.results.history.records import Point, Series, Status, StoredFailure, StoredResult
from harness.results.report import markdown
from harness.results.report.digest import digest_of_history
from histories import HOSTILE, junit, nights, write_history


def tags_with(text, folder):
    failure = StoredFailure(
        category=text, message=text, details=text, notes=[text], commands=[text]
    )
    entries = (
        StoredResult(
            Series(text, text, "real"), Point(at, text, status, False, text), 1, {text: 1}, failure
        )
        for at, status in enumerate([Status.PASSED, Status.FAILED])
    )
    page = markdown.render_markdown(digest_of_history(write_history(folder / "h", entries), 9))
    return re.findall(
        r"<(/?\w+)", MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(page)
    )


@settings(max_examples=25)
@given(st.text("`|\\\n\r <>*_[]()#-+=~!&1.x", min_size=1).filter(str.strip))
@example(HOSTILE)
@example("1. a")
@example("\\|\n```\n# x")
def test_users_text_adds_no_markup(tmp_path_factory, text):
    plain = tags_with("plain", tmp_path_factory.mktemp("plain"))
    assert tags_with(text, tmp_path_factory.mktemp("odd")) == plain


def test_a_summary_is_appended_to_what_other_steps_wrote(command, tmp_path):
    (summary := tmp_path / "summary.md").write_text("earlier")
    file = junit(tmp_path / "j.xml", "boom", timestamp="2026-01-01")
    command("report", file, "--runner=r", "--markdown", summary)
    assert summary.read_text().startswith("earlier\n## moe-harness: 1 failed")
    assert "pytest tests/test_x.py::test_a" in summary.read_text()
    assert "it is an input" in command("report", file, "--html", file, code=2)


def test_only_what_was_mended_last_night_is_listed(tmp_path):
    stories = nights(".FF.", "again"), nights("  F.", "first"), nights("F...", "long ago")
    text = markdown.render_markdown(digest_of_history(write_history(tmp_path / "h", *stories), 9))
    assert "` again ` | ` b200 ` | gpu-oom | 2 | Passed again on 2026-04-11 at c3" in text
    assert "` first ` | ` b200 ` | gpu-oom | 1 | First passed on 2026-04-11 at c3" in text
    assert "long ago" not in text


def test_a_lost_shard_counts_only_on_its_night(tmp_path):
    history = write_history(tmp_path / "h", nights("E", "f.py[A]"))
    assert digest_of_history(history, 9).tally == "1 error"
    assert (
        digest_of_history(write_history(history, nights(" .", "f.py::t[A]")), 9).tally == "1 passed"
    )


def test_a_failed_launch_of_sglangs_counts_until_it_passes_and_replaces_its_file(tmp_path):
    stories = nights("F", "f.py"), nights(" F", "f.py[A]"), nights("  .", "other.py")
    digest = digest_of_history(write_history(tmp_path / "h", *stories), 9)
    assert digest.tally == "1 failed, 1 passed"
    assert [each.series.test for each in digest.incidents if each.is_current] == ["f.py[A]"]


def test_a_summary_stays_under_githubs_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(markdown, "MAX_BYTES", 1000)
    history = write_history(tmp_path / "h", *(nights("F", f"t{n}") for n in range(50)))
    text = markdown.render_markdown(digest_of_history(history, 9))
    assert len(text) < 1100
    assert text.count("```") % 2 == 0
    assert "too long" in text


def test_a_run_that_left_no_results_points_to_those_before_it(command, tmp_path):
    (tmp_path / "out").mkdir()
    junit(tmp_path / "out/junit.xml.previous")
    assert "name out/junit.xml.previous" in command("report", code=2)
