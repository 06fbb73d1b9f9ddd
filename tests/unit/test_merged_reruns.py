"""What a rerun in another folder does to the verdict of the merged run."""

from harness.core.records import Result, Run
from harness.results.runs.results import save_results


def save(folder, hour, *results):
    run = Run(runner="cpu", mode="cpu", started_at=f"2026-01-01T0{hour}:00:00+00:00")
    run.results, run.finished = list(results), True
    save_results(run, folder)


def test_a_rerun_of_the_failure_alone_does_not_pass_the_files_behind_it(command, tmp_path):
    save(tmp_path / "night", 1, Result(id="a.py", outcome="failed"), Result(id="b.py"))
    save(tmp_path / "first", 2, Result(id="a.py", outcome="passed"))
    save(tmp_path / "second", 3, Result(id="b.py", outcome="passed"))

    assert "1 not run, 1 passed" in command("merge", "night", "first", "--out=merged", code=1)
    command("merge", "night", "first", "second", "--out=merged")


def test_a_test_that_skips_in_the_rerun_is_no_longer_unfinished(command, tmp_path):
    killed = Result(id="b.py", outcome="error", incomplete="unfinished")
    save(tmp_path / "night", 1, Result(id="a.py", outcome="passed"), killed)
    save(tmp_path / "rerun", 2, Result(id="b.py", outcome="skipped"))

    assert "1 skipped" in command("merge", "night", "rerun", "--out=merged")
