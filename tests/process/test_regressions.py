"""Parity, quarantine and the history, through pytest and real processes."""

import html
import json
import re
import shlex
import signal
import subprocess
import sys

import pytest

from harness.core.flags import parse_flags
from harness.results.history.store import open_history
from histories import nights, write_history
from support import wait_until

QUARANTINE = """
[[quarantine]]
test = "registered/test_a.py::{test}"
runners = ["cpu"]
reason = "known"
link = "https://example.com/1"
expires = {expires}
category = "unknown"
"""
# Variant c's log-probabilities are off by one.
PARITY = """
    @pytest.fixture
    def checked(server):
        samples = server._live.sample(["a"], 1)
        samples[0].prompt_logprobs[0] -= server.variant.name == "c"
        server._live.sample = lambda *args: samples
        checks.parity(server)

    def test_parity(checked):
        pass
"""
FAILING = """
    def test_known(server, record_property):
        record_property("metric:x", 2)
        assert 0

    def test_lapsed(server):
        assert 0
"""
VARIANTS = "Variant(name='a'), Variant(name='b'), Variant(name='c')"


def test_parity_is_judged_at_once_or_when_its_baseline_has_run(project, scripted):
    reverse = "def pytest_collection_modifyitems(items):\n    items[:] = items[-1:] + items[:-1]"
    project.write("conftest.py", reverse)
    project.register(VARIANTS, PARITY)
    options = "--runner=cpu", f"--server-url={scripted.url}"
    output = project.run("registered", *options, program="pytest", code=1).stdout

    assert "1 failed, 2 passed, 1 skipped" in output  # it waited, and then failed
    assert "no parity with registered/test_a.py[a]" in output
    assert list(project.outcomes().values()) == ["failed", "passed", "passed"]

    project.run("run", *options, "--variant=b")
    assert "waits for its parity baseline" in project.results()["test_parity[b]"]["message"]


def test_a_quarantined_test_runs_and_is_compared_with_main(project, scripted, command):
    project.register(body=FAILING)
    entries = {"test_known": "2999-01-01", "test_lapsed": "2020-01-01"}
    project.write(
        "quarantine.toml", "".join(QUARANTINE.format(test=t, expires=e) for t, e in entries.items())
    )
    options = "--runner=cpu", f"--server-url={scripted.url}", "--history=h"
    write_history(project.root / "h")

    first = project.run("registered", *options, "--junitxml=own.xml", program="pytest", code=1)
    assert "1 failed, 1 xfailed" in first.stdout
    assert "quarantine expired on 2020-01-01" in first.stdout
    command("history", "add", "--db=h", "--commit=c1", "--at=2026-01-01", "own.xml")
    command("history", "add", "--db=h", "--commit=c2", "--at=2026-01-02", "out")
    alerts = json.loads(command("history", "trends", "--db=h", "--json", code=1))["alerts"]
    assert [(a["kind"], a["mode"]) for a in alerts] == [("never-passed", "cpu")] * 2

    second = project.run("run", *options, "-k", "known").stdout
    assert "main already fails this way: in its last 2 runs, since c1" in second
    assert "quarantined until 2999-01-01: known (https://example.com/1)" in second
    (result,) = project.results().values()
    assert (result["outcome"], result["metrics"]) == ("quarantined", {"x": 2})


def test_speed_is_judged_by_the_history(project, scripted):
    project.register(body="def test_speed(server):\n    checks.throughput(server, batch_sizes=[1])")
    test, fast = "registered/test_a.py::test_speed[TP1]", {"output_tps.bs1.in128.out32": [1e6] * 5}
    write_history(project.root / "h", nights(".....", test, "cpu", "cpu", **fast))
    run = project.run(
        "run", "--runner=cpu", f"--server-url={scripted.url}", MOE_HARNESS_HISTORY="h", code=1
    )
    assert "this failure is new: main passed at c4" in run.stdout
    assert project.results()["test_speed[TP1]"]["diagnosis"]["category"] == "performance"


def test_speed_is_not_judged_by_a_faster_machine_of_the_same_runner(box, command):
    def add_fast_runs(*machines):
        for machine in machines:
            text = re.sub(r'(metric:output_tps[^"]*" value=")[^"]*', r"\g<1>1e9", passed)
            box.write("fast.xml", re.sub(r'(name="machine" value=")', rf"\g<1>{machine}", text))
            command("history", "add", "--db=h", "--commit=c", f"--at={next(days)}", "fast.xml")

    check = (
        "checks.throughput(server, batch_sizes=[1], input_len=16, output_len=4, max_ttft_ms=1e9)"
    )
    box.register(body=f"def test_speed(server):\n    {check}")
    box.run("registered", "--junitxml=own.xml", program="pytest")
    passed, days = (box.out / "junit.xml").read_text(), (f"2026-04-{n}" for n in range(10, 30))
    add_fast_runs(*[""] * 5)
    assert "the last 5 passing runs had 1e+09" in box.run("run", "--history=h", code=1).stdout
    box.run("run", "--history=h", FAKE_UUID="other")

    add_fast_runs("a", "b", "c", "d")
    report = box.run("run", "--history=h", FAKE_UUID="other", code=1).stdout
    assert "the last passing runs of 5 machines had 1e+09" in report
    assert (
        re.search(r'name="machine" value="[^"]+"', passed)[0] in (box.root / "own.xml").read_text()
    )


@pytest.mark.parametrize("junit", ["out/junit.xml", "own.xml"])
def test_the_reports_command_starts_the_server_that_failed(box, command, junit):
    box.register(body="def test_fails(server):\n    assert 0")
    given = "--api-key=sk-hidden-key", "--model-loader-extra-config", '{"a b":\n"$(c)"}', "--x 1 -2"
    options = "--mem-fraction-static=0.97", "--stall=90", *(f"--engine-arg={w}" for w in given)
    box.run("registered", *options, "--junitxml=own.xml", program="pytest", code=1)
    assert "sk-hidden-key" not in (box.root / junit).read_text()
    command("history", "add", "--db=h", "--commit=c", junit)
    command("report", "--db=h")
    page = (box.root / "report.html").read_text()
    assert "sk-hidden-key" not in page

    words = shlex.split(html.unescape(re.search(r"moe-harness (run [^<]*)", page)[1]))
    assert "--stall=90" in words
    box.run(*words, code=1)
    first, again = (parse_flags(start["argv"][2:]) for start in box.starts())
    assert {name for name in first | again if first[name] != again[name]} <= {
        *("--api-key", "--port", "--nccl-port", "--dist-init-addr")
    }


WRITER = """
import pathlib, sys, time
from histories import nights, write_history

def entries():
    yield from nights("F" * int(sys.argv[2]), sys.argv[1])
    pathlib.Path(f"wrote-{sys.argv[1]}").touch()
    time.sleep(float(sys.argv[3]))

write_history(pathlib.Path("h"), entries())
"""


def writer(folder, test, count, pause_s):
    argv = [sys.executable, "-c", WRITER, test, str(count), str(pause_s)]
    return subprocess.Popen(argv, cwd=folder, env={"PYTHONPATH": ":".join(sys.path)})


def counts(path):
    with open_history(path) as history:
        return {s.test: len(list(history.verdicts(s))) for s in history.all_series()}


def test_writers_that_start_together_on_no_file_lose_nothing(tmp_path):
    writers = [writer(tmp_path, test, 50, 0.05) for test in "abca"]
    assert [process.wait(60) for process in writers] == [0] * 4
    assert counts(tmp_path / "h") == dict.fromkeys("abc", 50)


def test_a_kill_in_mid_write_leaves_the_history_as_it_was(tmp_path):
    size = write_history(tmp_path / "h", nights("..", "old")).stat().st_size
    with writer(tmp_path, "new", 20_000, 60) as process:
        wait_until((tmp_path / "wrote-new").exists)
        process.send_signal(signal.SIGKILL)
    assert (tmp_path / "h").stat().st_size > size  # half the work is in the file itself
    assert counts(tmp_path / "h") == {"old": 2}
    assert counts(write_history(tmp_path / "h", nights(".", "new"))) == {"old": 2, "new": 1}
