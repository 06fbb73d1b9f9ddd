"""What was not checked, not found, not understood or left from an earlier run is not good."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from sglang_files import write_theirs
from support import GENERATES

ENTRY = """[[quarantine]]
test = "{test}"
runners = ["{runner}"]
reason = "known"
link = "https://example.com/1"
expires = 2999-01-01
{cause}
"""
ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered"
PARITY = """
    def test_parity(server):
        samples = server._live.sample(["a"], 1)
        samples[0].prompt_logprobs[0] -= server.variant.name == "b"
        server._live.sample = lambda *args: samples
        checks.parity(server)
"""


def quarantine(project, cause, test="registered/test_a.py", runner="8-gpu-h200"):
    project.write("quarantine.toml", ENTRY.format(test=test, runner=runner, cause=cause))


def test_a_selector_or_a_file_that_means_nothing_is_refused(project):
    theirs = write_theirs(project.root, "test_x.py")
    assert "run whole" in project.refusal("run", "--runner=cpu", f"{theirs}[NOPE]")
    assert "no test is in the suite t" in project.refusal("run", "--runner=cpu", "--suite=s,t")
    plain = project.write("test/registered/test_y.py", "assert False")
    assert "registers no test" in project.refusal("run", "--runner=cpu", theirs, plain)


@pytest.mark.parametrize("flag", ["--pp=2", "--pipeline-par=2", "--tensor=4", "--nnode=2"])
def test_a_shortened_flag_is_refused_as_its_whole_name_is(box, flag):
    box.register(f"Variant(tp=8, args=[{flag!r}])")
    assert f"{flag[:-2]} cannot be given as a flag" in box.refusal("run")


def test_a_shortened_flag_is_read_as_its_whole_name_is(box):
    box.register(
        "Variant(args=['--mem-fraction-s=0.5', '--load-form=dummy'])",
        GENERATES + "    assert not server.has_true_weights",
    )
    assert "0.5 (test)" in box.run("run").stdout


@pytest.mark.parametrize("is_planned_again", [True, False])
def test_a_shard_from_the_commit_before_is_missing(project, command, is_planned_again):
    def git(*args):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        subprocess.run(["git", *identity, *args], cwd=project.root, check=True)

    def run_shards(*shards):
        for shard in shards:
            command("run", "--plan=plan.json", f"--auto-partition-id={shard}", f"--out={shard}")

    for name in ("test_x.py", "test_y.py"):
        write_theirs(project.root, name)
    partition = "partition", "--size=2", "--runner=cpu", "--out=plan.json"
    git("init", "-q")
    git("commit", "-qm1", "--allow-empty")
    command(*partition)
    run_shards(0, 1)
    command("merge", "--plan=plan.json", "0", "1")
    git("commit", "-qm2", "--allow-empty")
    if is_planned_again:
        command(*partition)
        assert "2 error" in command("merge", "--plan=plan.json", "0", "1", code=1)
    for result in project.root.glob("[01]/results.json"):
        run = json.loads(result.read_text()) | {"started_at": "2026-01-01T00:00:00+00:00"}
        result.write_text(json.dumps(run))
    rerun = json.loads((project.root / "1/results.json").read_text()) | {"plan": None}
    project.write("rerun/results.json", json.dumps(rerun))
    run_shards(0)
    for plan in (["--plan=plan.json"], []):
        assert "shard 1 of 2 left no results" in command("merge", *plan, "0", "1", "rerun", code=1)


def test_a_merge_that_fails_leaves_no_green_file(project):
    project.run("run", "--runner=cpu", write_theirs(project.root, "test_x.py"), "--out=0")
    project.run("merge", "0", "--out=out")
    (file := project.root / "0/results.json").write_text(file.read_text()[:90])
    assert "not valid JSON" in project.refusal("merge", "0", "--out=out")
    assert not (project.out / "junit.xml").exists()
    assert not (project.out / "results.json").exists()


def test_a_history_that_does_not_open_stops_the_run(box):
    box.register()
    assert "mian.db: no such history" in box.refusal("run", "--history=mian.db")
    assert "no such history" in box.refusal("run", MOE_HARNESS_HISTORY="mian.db")
    box.write("notes.db", "not a database")
    assert "notes.db" in box.run("--history=notes.db", program="pytest", code=4).stderr
    assert box.starts() == []


def test_a_quarantine_excuses_one_cause(box):
    body = f"""
        @pytest.fixture
        def spoiled():
            yield
            raise RuntimeError({ILLEGAL_ACCESS!r})
        def test_oom(server): raise RuntimeError("CUDA out of memory.")
        def test_access(server): raise RuntimeError({ILLEGAL_ACCESS!r})
        def test_both(server, spoiled): raise RuntimeError("CUDA out of memory.")
    """
    box.register(body=body)
    quarantine(box, 'category = "gpu-oom"')
    assert "its quarantine is for gpu-oom" in box.run("run", code=1).stdout
    assert list(box.outcomes().values()) == ["quarantined", "failed", "failed"]
    fingerprint = box.results()["test_access[TP1]"]["diagnosis"]["fingerprint"]
    quarantine(box, f'fingerprint = "{fingerprint}"')
    box.run("run", code=1)
    assert list(box.outcomes().values()) == ["failed", "quarantined", "failed"]


def test_an_entry_without_a_cause_opens_and_the_run_prints_the_line_to_add(project):
    file = write_theirs(project.root, "test_x.py", main="raise OSError('CUDA out of memory.')")
    quarantine(project, "", file, "cpu")
    line = project.run("run", "--runner=cpu", code=1).stdout.partition("add this line to it: ")[2]
    assert line.startswith('category = "gpu-oom"\n')
    quarantine(project, line.splitlines()[0], file, "cpu")
    project.run("run", "--runner=cpu")
    assert list(project.outcomes().values()) == ["quarantined"]


@pytest.mark.parametrize(("cause", "outcome"), [("gpu-oom", "failed"), ("accuracy", "quarantined")])
@pytest.mark.parametrize("workers", [0, 1])
def test_parity_that_fails_late_shows_in_pytests_own_junit(
    project, command, scripted, cause, outcome, workers
):
    project.write("conftest.py", "def pytest_collection_modifyitems(items): items.reverse()")
    project.register("Variant(name='a'), Variant(name='b')", PARITY)
    quarantine(project, f'category = "{cause}"', runner="cpu")
    options = "--runner=cpu", f"--server-url={scripted.url}", "--junitxml=own.xml", f"-n{workers}"
    project.run("registered", *options, program="pytest", code=int(outcome == "failed"))

    assert project.outcomes()["test_parity[b]"] == outcome
    failures = ElementTree.parse(project.root / "own.xml").findall(".//failure")
    assert ["no parity with" in each.text for each in failures] == [True] * (outcome == "failed")
    command("history", "add", "--db=h", "--commit=c", "own.xml")
    assert "1 failed, 1 passed" in command("report", "--db=h", "--markdown=-")


@pytest.mark.parametrize("has_fingerprint", [True, False])
def test_another_plain_error_is_not_the_one_reproduced(box, has_fingerprint):
    # The signatures take both messages for harmless, so neither is named by one.
    body = "def test_it(server): raise RuntimeError(Path('message').read_text())"
    box.register(body=body)
    box.write("message", "Event loop is closed")
    box.run("run", code=1)
    record = next(box.out.rglob("attempt.json"))
    attempt = json.loads(record.read_text())
    assert attempt["test_diagnosis"]["fingerprint"]
    if not has_fingerprint:  # as an earlier release stored it
        attempt["test_diagnosis"]["fingerprint"] = None
        record.write_text(json.dumps(attempt))

    def is_reproduced():
        return json.loads(box.run("repro", "--json", record.parent, code=1).stdout)["reproduced"]

    assert is_reproduced()
    box.write("message", "Context was terminated")
    assert not is_reproduced()


def test_two_assertions_that_differ_only_in_their_code_are_two_causes(project):
    body = """
        def test_a(retries=1): assert retries == 0
        def test_b(status=500): assert status == 200
    """
    project.register(body=body)
    project.run("run", "--runner=cpu", code=1)
    assert len({result["diagnosis"]["fingerprint"] for result in project.results().values()}) == 2


@pytest.mark.parametrize(
    ("main", "code"),
    [
        ("for name in 'AB': unittest.main(argv=['x', name], exit=False)", 1),
        ("pytest.main([__file__, '-qq'])", 1),
        ("pytest.main([__file__, '--no-such'])", 1),
        ("pytest.main([__file__, '-k', 'nothing'])", 1),
        ("print('3 passed, 1 failed in 0.5s')", 0),
    ],
)
def test_a_summary_counts_only_where_the_file_drops_its_verdict(project, main, code):
    body = """
        import pytest, unittest
        class A(unittest.TestCase):
            def test_a(self): assert False
        class B(unittest.TestCase):
            def test_b(self): pass
    """
    file = write_theirs(project.root, "test_x.py", body=body, main=main)
    project.run("run", "--runner=cpu", f"--engine-python={sys.executable}", file, code=code)


def test_a_measures_name_alone_does_not_file_a_failure(project):
    body = """
        def test_a(): assert [], "no logprobs came back"
        def test_b(): assert None, "the latency was not reported"
        def test_c():
            logprobs = []
            assert len(logprobs) > 0
        def test_d(): assert False, "gsm8k accuracy 0.71 is below 0.92"
    """
    project.register(body=body)
    project.run("run", "--runner=cpu", code=1)
    categories = [result["diagnosis"]["category"] for result in project.results().values()]
    assert categories == ["unknown", "unknown", "unknown", "accuracy"]


def test_a_refused_request_gives_the_status_the_message_and_the_tests_line(box):
    box.register(body="def test_it(server):\n    server.generate('refuse', temperature=-1)")
    output = box.run("run", code=1).stdout
    assert "POST /generate returned 400: temperature must be non-negative" in output
    assert "registered/test_a.py:7: server.generate('refuse', temperature=-1)" in output
    assert box.results()["test_it[TP1]"]["diagnosis"]["signature"] == "request-refused"


def test_a_metric_that_their_file_prints_twice_keeps_both_values(project):
    main = "print('[METRIC] throughput=100'); print('[METRIC] throughput=250')"
    project.run("run", "--runner=cpu", write_theirs(project.root, "test_x.py", main=main))
    (result,) = project.results().values()
    assert result["metrics"] == {"throughput#1": 100, "throughput": 250}


@pytest.mark.parametrize("main", ["pytest.main([__file__])", "unittest.main(exit=False)"])
@pytest.mark.parametrize(
    ("tests", "outcome", "code"),
    [
        (["pass", "self.skipTest('no')"], "passed", 0),
        (["pass", "assert 1 == 2"], "failed", 1),
        (["self.skipTest('no')"], "skipped", 5),
        ([], "failed", 1),
    ],
)
def test_their_file_passes_only_if_its_tests_did(project, main, tests, outcome, code):
    body = "import pytest, sys, unittest\nclass Test(unittest.TestCase):\n    pass\n"
    body += "".join(f"    def test_{n}(self): {line}\n" for n, line in enumerate(tests))
    file = write_theirs(project.root, "test_x.py", body=body, main=main)
    project.run("run", "--runner=cpu", f"--engine-python={sys.executable}", file, code=code)
    assert list(project.outcomes().values()) == [outcome]


def test_pytests_own_junit_after_ctrl_c_gives_the_finished_tests(project, command):
    project.write("test_x.py", "def test_a(): pass\ndef test_b(): raise KeyboardInterrupt")
    project.run("--junitxml=own.xml", program="pytest", code=2)
    added = command("history", "add", "--db=h", "--commit=c", "--runner=r", "own.xml")
    assert "added 1 of 1" in added
