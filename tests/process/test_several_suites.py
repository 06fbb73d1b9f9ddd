"""A file in several suites is in each of them, and runs once."""

import json

import msgspec
import pytest

from harness.bot.orders import RerunOrder
from harness.bot.selection import Listing, Target, choose_targets
from sglang_files import write_theirs

LAUNCH = "registered/test_a.py[TP1]"
IN_TWO_SUITES = """\
register_cuda_ci(5, stage="base", runner_config="8-gpu-h200")
register_cuda_ci(5, stage="extra", runner_config="8-gpu-h200")"""
THEIR_SUITES = "base-test-8-gpu-h200,extra-test-8-gpu-h200"


@pytest.fixture
def both(box):
    box.register(suite=["nightly", "pr"])
    return box


def printed(box, *args):
    return json.loads(box.run(*args, "--json").stdout)


@pytest.mark.parametrize("suite", ["nightly", "pr", "nightly,pr"])
def test_it_runs_once_for_any_of_its_suites(both, suite):
    both.register(name="test_b", suite="weekly")
    both.run("run", "--suite", suite)
    assert ([r["launch"] for r in both.results().values()], len(both.starts())) == ([LAUNCH], 1)


def test_list_and_partition_have_it_once(both):
    (entry,) = printed(both, "list")["tests"]
    (chosen,) = printed(both, "list", "--suite=pr")["tests"]
    plan = printed(both, "partition", "--suite=nightly,pr", "--size=1")

    assert (entry["suite"], entry["suites"]) == ("nightly", ["nightly", "pr"])
    assert (chosen["suite"], chosen["suites"]) == ("pr", ["nightly", "pr"])
    assert plan["partitions"][0]["tests"] == [LAUNCH]
    assert "  nightly,pr  " in both.run("list").stdout
    assert "suite nightly,pr on" in both.run("list", COLUMNS="40").stdout


def test_a_file_of_kernel_tests_takes_several(box):
    source = """
        from harness import register_kernels
        pytestmark = register_kernels(runners=["8-gpu-h200"], suite=["nightly", "pr"])
        def test_it(ep): pass
    """
    box.write("registered/test_k.py", source)
    assert [e["suites"] for e in printed(box, "list", "--suite=pr")["tests"]] == [["nightly", "pr"]]


def test_only_a_suite_that_no_file_has_is_called_unknown(both):
    assert "no test is in the suite nigtly;" in both.refusal("run", "--suite=pr,nigtly")
    assert "in the suite nigtly;" in both.refusal("list", "--suite=nigtly,weekly", code=5)
    nothing = both.run("run", "--suite=nightly,pr", "-k", "no_such", code=5)
    assert "no registered test was selected" in nothing.stdout


def test_audit_names_the_suite_that_no_workflow_runs(both):
    both.write(".github/workflows/a.yml", "jobs: {a: {steps: [{run: run --suite nightly}]}}")
    (finding,) = (f for f in printed(both, "audit")["findings"] if f["id"] == "unrun-suite")
    assert finding["subject"] == "pr"
    assert finding["message"].endswith("other suites run 1 of them")


def test_one_of_sglangs_files_runs_once(box):
    file = write_theirs(box.root, "test_t.py", IN_TWO_SUITES, "open('ran', 'a').write('x')")
    plan = printed(box, "partition", "--suite", THEIR_SUITES, "--size=1")
    box.run("run", "--suite", THEIR_SUITES)
    wrong_hardware = box.refusal("list", "--suite", THEIR_SUITES, "--hw=amd", code=5)

    assert plan["partitions"][0]["tests"] == [file]
    assert (box.root / "test/ran").read_text() == "x"
    assert "are registered for --hw cuda" in wrong_hardware


def test_the_bot_reruns_each_file_once(both):
    file = write_theirs(both.root, "test_t.py", IN_TWO_SUITES)
    listing = msgspec.convert(printed(both, "list"), Listing)
    order = RerunOrder("1", "a" * 40, "1", f"registered/test_a.py {file}")

    assert choose_targets(order, listing, ["8-gpu-h200"]) == [
        Target("8-gpu-h200", "nightly", LAUNCH),
        Target("8-gpu-h200", "base-test-8-gpu-h200", file),
    ]
