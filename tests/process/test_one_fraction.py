"""After an OOM every command proposes the same fraction, and the history learns from each run."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from forecasts import QWEN_30G
from harness.bot.summary import Findings, describe_findings
from harness.results.runs.results import read_results
from sglang_files import write_launching

ID = "registered/test_a.py[TP1]"
IDLE = "def test_idle(server):\n    time.sleep(0.3)\n"
ADD = "history", "add", "--db=main.db", "--commit=night-1", "out"
THEIRS = """
class TestQwen(unittest.TestCase):
    def test_all(self):
        run_combined_tests([ModelLaunchSettings(%r, 8, ["--mem-frac=0.8"], "TP8")])
"""


def proposed(text):
    return set(re.findall(r"(?:try|try the fraction ` ?|recommended:|--start) ?(0\.\d+)", text))


def test_an_oom_that_the_planner_missed_gives_one_value_everywhere(h200):
    h200.register(mem_fraction=0.96)
    (planned,) = json.loads(h200.run("audit", "--json").stdout)["launches"]
    report = h200.run("run", code=1, FAKE_FREE_GIB="35").stdout
    (value,) = proposed(report)
    assert planned["recommended"] != float(value) < 0.96
    assert f"It was 0.96; try {value} (planner, corrected by this failure)." in report
    assert f"moe-harness tune '{ID}' --start {value}" in report

    h200.run(*ADD)
    (attempt,) = h200.attempts()
    findings = Findings([read_results(h200.out)], [], [])
    texts = [
        (h200.out / "junit.xml").read_text(),
        h200.run("diagnose", h200.out / attempt["folder"], code=1).stdout,
        h200.run("report", "--db=main.db", "--html=report.html", "--markdown=-").stdout,
        (h200.root / "report.html").read_text(),
        h200.run("audit", "--history=main.db", code=1).stdout,
        describe_findings("tests", "url", findings),
        h200.run("repro", h200.out / attempt["folder"], code=1, FAKE_FREE_GIB="35").stdout,
    ]
    assert list(map(proposed, texts)) == [{value}] * len(texts)
    tuned = h200.run("tune", ID, f"--start={value}", "--max-starts=1", "--json")
    assert json.loads(tuned.stdout)["launches"][0]["trials"][0]["fraction"] == float(value)


def test_a_lock_entry_is_proposed_only_below_the_fraction_that_failed(h200):
    h200.register(mem_fraction=0.995)
    (tuning,) = json.loads(h200.run("tune", "--json").stdout)["launches"]
    assert f"try {tuning['fraction']} (lock file)" in h200.run("run", code=1).stdout
    lock = h200.root / tuning["lock"]
    lock.write_text(lock.read_text().replace(f"= {tuning['fraction']}", "= 0.995"))
    assert "(planner, corrected by this failure)" in h200.run("run", code=1).stdout


def test_without_a_plan_the_log_alone_gives_the_value(box):
    box.register(mem_fraction=0.995)
    report = box.run("run", code=1, FAKE_FREE_GIB="139.13").stdout
    assert "It was 0.995; try 0.965 (log alone)." in report
    memory = box.attempts()[0]["memory"]
    assert (memory["predicted"], memory["fraction_from_log"]) == (None, 0.965)


def test_no_fraction_is_proposed_if_the_weights_do_not_fit(h200):
    h200.register(mem_fraction=0.9)
    report = h200.run("run", code=1, FAKE_FREE_GIB="20").stdout
    assert "which no fraction makes smaller" in report
    assert proposed(report) == set()


def test_a_predicted_failure_is_told_once_before_the_weights_are_fetched(h200):
    h200.register(model="Model('./model', revision='v1')", mem_fraction=0.995)
    said = h200.run("run", code=1).stderr
    assert said.count("the planner predicts oom") == 1
    assert said.index("the planner predicts oom") < said.index("cannot confirm that")
    assert len(h200.starts()) == 1


def test_a_run_records_what_was_predicted_and_what_it_took(h200):
    h200.register("Variant(args=['--api-key=sk-hidden-key'])", IDLE, mem_fraction=0.9)
    h200.run("run")
    (attempt,) = h200.attempts()
    memory = attempt["memory"]
    assert (memory["fraction"], memory["outcome"]) == (0.9, "served")
    assert memory["basis"]["engine"] == "1.0.1"
    assert memory["measured"]["headroom_gib"] == attempt["least_headroom_gib"]
    tokens = memory["measured"]["kv_tokens"]
    assert memory["predicted"]["kv_tokens"] == pytest.approx(tokens, rel=0.01)
    assert "sk-hidden-key" not in (h200.out / "junit.xml").read_text()
    assert "off in 0 of 1" in h200.run("report", "--markdown=-").stdout
    assert "no such history" in h200.refusal("audit", "--history=main.db")
    assert "between 0 and 1" in h200.run("tune", "--start=85", code=2).stderr


def test_an_absurd_prediction_does_not_fail_the_launch(h200):
    h200.register("Variant(args=['--context-length=900000000000'])", mem_fraction=0.9)
    assert "1 passed" in h200.run("run").stdout
    assert [attempt["memory"] for attempt in h200.attempts()] == [None]


@pytest.mark.parametrize("mode", ["real", "solo"])
def test_a_launch_in_one_of_sglangs_files_is_corrected_too(box, mode):
    shutil.copy(QWEN_30G, box.root / "model/config.json")
    write_launching(box.root, THEIRS % str(box.root / "model"))
    box.env |= {"FAKE_FREE_GIB": "139.13", "MOE_HARNESS_ENGINE_PYTHON": sys.executable}
    if mode == "solo":
        box.use_fake_solo_rank()
    (file,) = Path(box.root, "test").rglob("test_*.py")
    box.run("run", file, *(["--solo"] if mode == "solo" else []))
    box.run(*ADD)
    (launch,) = json.loads(box.run("audit", file, "--history=main.db", "--json").stdout)["launches"]
    assert launch["corrected_by"].startswith(f"the {mode} run of ")
