"""A run that is cancelled or killed keeps the evidence and the lease of the launch under way."""

import json
import signal
import sys

import pytest

from harness.core.outputs import write_json
from harness.core.records import Run
from harness.core.usage import Usage
from harness.results.runs.results import pending_result, read_results
from sglang_files import ON_H200, write_launching, write_theirs
from support import GENERATES, WAITS, wait_until

ATTEMPT = "registered/test_a/TP2/attempt-1"
SERVES = """
class TestA(unittest.TestCase):
    def test_it(self):
        kill_process_tree(popen_launch_server("../model").pid)
"""
# A killed run has only the usage that it saved on the way.
SAVES_OFTEN = """
import sys

if sys.orig_argv[1].endswith("moe-harness"):
    from harness.runtime import usage_meter

    usage_meter.SAVE_INTERVAL_S = 0
"""


@pytest.fixture(autouse=True)
def _saves_often(box):
    site = box.write("site/sitecustomize.py", SAVES_OFTEN).parent
    box.env["PYTHONPATH"] += f":{site}"


def stop_while_loading(box, number, *args, **env):
    def is_loading():
        logs = box.out.rglob("server.log")
        return any("shards: 3" in log.read_text() for log in logs if log not in earlier)

    earlier = list(box.out.rglob("server.log"))
    process = box.start(*args, FAKE_FAULT="endless-load", **env)
    wait_until(is_loading)
    stop(box, process, number)


def stop(box, process, number):
    if number == signal.SIGKILL:
        wait_until(lambda: list(box.out.rglob("usage.json")))
    process.send_signal(number)
    process.communicate(timeout=60)
    wait_until(lambda: not box.held_leases())


def merged(box):
    box.run("merge", "--out=merged", "out", code=1)
    return json.loads((box.root / "merged/results.json").read_text())


@pytest.mark.parametrize(
    ("number", "options"), [(signal.SIGTERM, []), (signal.SIGINT, ["-n1"]), (signal.SIGKILL, [])]
)
def test_diff_and_the_cost_have_the_launch_that_was_starting(box, number, options):
    box.register("Variant(tp=2), Variant(tp=4)")
    box.run("run", "--out=green")
    stop_while_loading(box, number, "run", "--engine-arg=--page-size=8", *options)

    diff = json.loads(box.run("diff", "--json", "green", "out").stdout)
    assert "page_size" in [change["name"] for change in diff["changes"]]
    assert "out ended before registered/test_a.py[TP2] finished" in diff["notes"]

    run = merged(box)
    assert [result["attempt"] for result in run["results"]] == [f"../out/{ATTEMPT}", None]
    folder = "merged" if number == signal.SIGKILL else "out"
    report = box.run("report", "--markdown=-", folder).stdout
    assert "GPU-hours in 1 lease(s)" in report
    assert "least_headroom_gib" not in report
    assert (
        "the original was stopped while starting"
        in box.run("repro", "--dry-run", f"out/{ATTEMPT}").stdout
    )


def test_a_run_that_is_killed_in_a_test_keeps_its_servers_attempt(box):
    box.register("Variant(tp=2)", WAITS + GENERATES)
    process = box.start("run")
    box.wait_for_servers(1, process)
    stop(box, process, signal.SIGKILL)
    run = merged(box)
    assert [result["outcome"] for result in run["results"]] == ["error", "not-run"]
    assert list(run["attempts"]) == list(run["leases"]) == [run["results"][0]["attempt"]]


def test_the_attempts_of_other_commands_are_not_taken_for_the_runs(box):
    box.register("Variant(tp=2), Variant(tp=4)")
    earlier = "registered/test_a.py[TP4]"
    stop_while_loading(box, signal.SIGKILL, "run", earlier)
    killed = box.out / "registered/test_a/TP4/attempt-1"
    for name, key in (("attempt.json", "started_at"), ("usage.json", "began_at")):
        record = json.loads((killed / name).read_text())
        (killed / name).write_text(json.dumps(record | {key: "2026-01-01T00:00:00+00:00"}))
    stop_while_loading(box, signal.SIGTERM, "run")
    stop_while_loading(box, signal.SIGTERM, "tune", earlier)
    run = merged(box)
    assert list(run["attempts"]) == list(run["leases"]) == [f"../out/{ATTEMPT}"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_one_of_sglangs_files_keeps_its_server_and_its_lease(box, number):
    file = write_launching(box.root, SERVES)
    box.env["MOE_HARNESS_ENGINE_PYTHON"] = sys.executable
    box.run("run", "--out=green", file)
    stop_while_loading(box, number, "run", file, "--engine-arg=--page-size=8")
    diff = json.loads(box.run("diff", "--json", "green", "out").stdout)
    assert "page_size" in [change["name"] for change in diff["changes"]]
    run = merged(box)
    assert [result["incomplete"] for result in run["results"]] == ["unfinished"]
    assert [lease["gpus"] for lease in run["leases"].values()] == [8]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_file_that_runs_whole_keeps_its_lease(box, number):
    main = "import time; open('../waiting-1', 'w'); time.sleep(600); unittest.main()"
    file = write_theirs(box.root, "test_a.py", ON_H200, main)
    process = box.start("run", file, MOE_HARNESS_ENGINE_PYTHON=sys.executable)
    box.wait_for_servers(1, process)
    stop(box, process, number)
    run = merged(box)
    assert list(run["leases"]) == [run["results"][0]["attempt"]]


@pytest.mark.parametrize(
    "launch", ["a.py[../../elsewhere]", "{root}/elsewhere.py", "\0", "a" * 999]
)
def test_a_launchs_id_leads_nowhere_outside_the_run(tmp_path, launch):
    usage = Usage(launch="x", began_at="2027", gpus=8)
    for folder in ("out/a", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    write_json(tmp_path / "elsewhere/usage.json", usage)
    result = pending_result("test", launch.format(root=tmp_path))
    run = Run(runner="cpu", mode="cpu", started_at="2026", results=[result])
    write_json(tmp_path / "out/results.json", run)
    assert read_results(tmp_path / "out").leases == {}


def test_damaged_evidence_does_not_keep_the_results_from_being_read(box):
    box.register("Variant(tp=2)")
    stop_while_loading(box, signal.SIGKILL, "run")
    file = box.out / ATTEMPT / "attempt.json"
    its_own_role = json.dumps(json.loads(file.read_text()) | {"roles": ["."]})
    for text, attempts in (("{", []), (its_own_role, [ATTEMPT])):
        file.write_text(text)
        run = read_results(box.out)
        assert (list(run.attempts), list(run.leases)) == (attempts, [ATTEMPT])
