"""The HTML report, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from harness.core.outputs import write_json
from harness.core.records import Attempt, Result, Run
from harness.core.usage import Usage
from harness.results.runs.results import write_results
from histories import HOSTILE, REPOSITORY, junit, nights, with_origins, write_history

BROWSER = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs chromium on PATH, or in CHROMIUM")


def add_failed_start(command, folder):
    attempt = Attempt(
        launch="f.py[A]",
        variant="A",
        model="m",
        runner="h200",
        mode="real",
        folder="f/A",
        commands=[["x"]],
    )
    attempt.phases_s = {"loading weights": 1, "capturing graphs": 20}
    results = [
        Result(
            id=f"f.py::{name}[A]",
            launch="f.py[A]",
            outcome="failed",
            details="no room",
            attempt="f/A",
            leases=["f/A"],
            is_known=True,
        )
        for name in ("one", "two")
    ]
    run = Run(
        runner="h200",
        mode="real",
        started_at="2026-04-27",
        results=results,
        attempts={"f/A": attempt},
        leases={
            "f/A": Usage(
                launch=HOSTILE, began_at="", gpus=8, leased_s=900, phases_s={"loading": 900}
            )
        },
    )
    write_results(run, folder)
    (folder / "f/A").mkdir(parents=True)
    write_json(folder / "f/A/attempt.json", attempt)
    trace = "seconds,gpu,used_mib,free_mib\n0,0,0,10240\n0,3,0,10240\n5,0,2048,8192\n"
    trace += "25,3,9728,512\n26,3"  # cut off by a kill
    (folder / "f/A/nvml.csv").write_text(trace)
    command("history", "add", "--db=h", "--commit=c19", folder)


def test_the_page_tells_the_story_and_runs_nothing(command, tmp_path):
    stories = nights("F" * 20), nights("." * 20, runner="h200", output_tps=[100] * 12 + [90] * 8)
    broken = with_origins(nights("." * 18 + "FF", "u", "h200"), package=HOSTILE)
    write_history(tmp_path / "h", *stories, broken)
    add_failed_start(command, tmp_path / "out")
    hostile = junit(tmp_path / "j.xml", HOSTILE, name=HOSTILE, **{f"metric:{HOSTILE}": 1})
    for day in ("26", "27"):
        names = f"--commit={HOSTILE}", f"--runner={HOSTILE}"
        command("history", "add", "--db=h", *names, f"--at=2026-04-{day}", hostile)
    command("report", "--db=h")

    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=BROWSER, args=flags).new_page()
        fetched, complaints = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())

        assert (len(fetched), complaints) == (1, [])
        assert page.locator("script, img").count() == 0
        for section in ("#alerts", "#results", "#failures", "#cost", "#metrics"):
            assert HOSTILE in page.inner_text(section)
        assert "failed in all 20 runs, since 2026-04-08; passes on h200" in page.inner_text(
            "#alerts"
        )
        assert page.locator(".grid tr", has_text="b200").locator(".failed").count() == 20
        assert page.locator("#metrics text.event").all_text_contents() == ["c12"]

        alert = page.locator("#alerts li", has_text="newly-failing")
        assert f"{HOSTILE}: 2.17 -> 2.18" in alert.inner_text()
        assert [link.get_attribute("href") for link in alert.locator("a").all()] == [
            f"{REPOSITORY}/actions/runs/18",
            f"{REPOSITORY}/actions/runs/17",
            f"{REPOSITORY}/compare/{17:040x}...{18:040x}",
        ]
        assert "2.0 GPU-hours in 1 lease(s), of which 2.0 (100%)" in page.inner_text("#cost")

        page.locator(".grid tr", has_text="two[A]").locator("a.failed").click()
        card = page.locator(":target")
        for text in (
            "f.py::one[A]",
            "no room",
            "GPU 3",
            "9.5 of 10.0 GiB",
            "moe-harness repro out/f/A",
        ):
            assert text in card.inner_text()
        assert card.locator("text.event").all_text_contents() == [
            "loading weights",
            "capturing graphs",
        ]

        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
