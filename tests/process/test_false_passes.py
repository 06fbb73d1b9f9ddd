"""Ways in which a run could pass, shrink or lose a result without saying so."""

import json
import signal

import pytest

from support import GENERATES, REPO, WAITS

KILL_SERVER = """
import json, os
def kill_server():
    os.kill(json.loads(Path("starts").read_text().splitlines()[-1])["pid"], 9)
"""


def test_a_subtest_is_not_the_verdict_of_its_test(box):
    body = """
        def test_passes(server, subtests):
            with subtests.test(): pytest.skip("one part")
        def test_fails(server, subtests):
            with subtests.test(): pass
            with subtests.test(): assert 1 == 2
        def test_unfinished(server, subtests):
            with subtests.test(): pass
            Path("waiting-").touch()
            time.sleep(600)
    """
    box.register(body=body)
    box.wait_for_servers(1, harness := box.start("run"))
    harness.kill()
    box.finish(harness, -signal.SIGKILL)
    assert list(box.outcomes().values()) == ["passed", "failed", "error"]


def test_a_server_lost_in_a_subtest_or_a_teardown_fails_the_test_with_the_cause(box):
    fixture = "@pytest.fixture\ndef mine(server):\n    yield\n    {}\ndef test_{}(mine): pass"
    bodies = {
        "subtest": "def test_subtest(server, subtests, request):\n"
        "    request.getfixturevalue('tmp_path')\n"
        "    with subtests.test(): kill_server(); time.sleep(600)",
        "blocks": fixture.format("kill_server(); time.sleep(600)", "blocks"),
        "retries": "from contextlib import suppress\n"
        + fixture.format(
            "kill_server()\n    while True:\n        with suppress(Exception): time.sleep(600)",
            "retries",
        ),
        "blocks_later": fixture.format("time.sleep(600)", "blocks_later").replace(
            "pass", "kill_server(); time.sleep(600)"
        ),
        "returns": fixture.format("kill_server()", "returns"),
    }
    for name, body in bodies.items():
        box.register(name=f"test_{name}", body=KILL_SERVER + body)
    box.run("run", code=1)

    assert ["while serving" in result["message"] for result in box.results().values()] == [True] * 5
    assert box.held_leases() == []


def test_a_loss_that_shows_late_still_fails_the_last_test(box):
    body = """
        import psutil
        @pytest.fixture
        def mine(server):
            yield
            processes = psutil.Process().children(recursive=True)
            next(p for p in processes if p.cmdline()[0] == "sglang::scheduler_TP1").suspend()
        def test_it(mine): pass
    """
    box.register("Variant(tp=2)", body)
    box.run("run", "--engine-arg=--with-ranks", code=1)

    (result,) = box.results().values()
    assert (result["diagnosis"]["category"], result["diagnosis"]["rank"]) == ("stall", 1)


def test_a_server_that_the_last_test_leaves_hung_fails_it(box):
    body = """
        import requests
        def test_it(server):
            with pytest.raises(requests.Timeout):
                body = {"text": ["freeze"], "sampling_params": {"max_new_tokens": 1}}
                requests.post(f"{server.url}/generate", json=body, timeout=0.2)
    """
    box.register(body=body)
    box.run("run", "--stall=3", code=1)
    assert box.results()["test_it[TP1]"]["diagnosis"]["category"] == "stall"


def test_a_variants_teardown_is_not_blamed_on_the_next(box):
    body = """
        @pytest.fixture(scope="module")
        def mine(server):
            yield
            if server.variant.tp == 1: server.generate("oom")
        def test_it(mine): pass
    """
    box.register("Variant(), Variant(tp=2)", body)
    result = box.run("run", code=1)

    assert box.outcomes() == {"test_it[TP1]": "failed", "test_it[TP2]": "passed"}
    assert "  gpu-oom while serving" in result.stdout


def test_a_test_that_ends_pytest_with_code_0_is_no_pass(box):
    box.register(body=GENERATES + "def test_quits(server): pytest.exit('done', returncode=0)")
    box.run("run", code=3)
    assert list(box.outcomes().values()) == ["passed", "error"]


def test_a_test_that_kills_its_worker_fails_once_and_the_rest_run(box):
    box.register(body="import os\ndef test_crashes(server): os.kill(os.getpid(), 9)\n" + GENERATES)
    box.run("run", "-n1", code=1)
    assert (list(box.outcomes().values()), len(box.starts())) == (["failed", "passed"], 2)


def test_a_launch_id_must_name_a_variant_of_its_own_file(box):
    box.register()
    box.register("Variant(tp=4)", name="test_b")
    refusal = box.refusal("run", "registered/test_a.py[TP1]", "registered/test_b.py[TP1]")
    assert "registered/test_b.py: no variant is named TP1; choose from TP4" in refusal


def test_no_file_drops_out_in_silence(box):
    box.register()
    box.write("registered/test_b.py", "import pytest\npytest.importorskip('deep_ep')")
    result = box.run("run", "registered/test_a.py[TP1]", "registered/test_b.py[TP1]")
    assert "registered/test_b.py  Skipped: could not import 'deep_ep'" in result.stderr
    stub = "import pytest\n@pytest.fixture\ndef server(): pass\n"
    box.write("registered/test_b.py", stub + GENERATES)
    assert "test_a.py" in box.run("list").stdout
    box.write("registered/test_b.py", "from harness import register\n" + GENERATES)
    assert "test_b.py::test_generates: `server` needs `pytestmark" in box.refusal("list")


def test_pytest_that_cannot_start_leaves_no_old_pass(box):
    old = box.write("out/junit.xml", (REPO / "tests/data/format-1/shard-0/junit.xml").read_text())
    box.write("tests/test_other.py", "def test_other(): pass")
    box.run("tests", program="pytest")
    assert old.exists()
    box.register("Variant(")
    box.run("registered", program="pytest", code=2)
    assert not old.exists()


@pytest.mark.parametrize("second", [("moe-harness", "run"), ("pytest", "-n1")], ids=" ".join)
def test_a_second_run_does_not_write_over_the_first(box, second):
    box.register(body=WAITS)
    box.register(name="test_b", body="def test_fails(server): assert False")
    box.wait_for_servers(1, first := box.start("run", "registered/test_a.py"))
    program, word = second
    box.run(word, "-k", "test_fails", program=program, code=1)
    assert "another run is writing its results to" in box.refusal("run", "--out=out")
    box.write("go", "")
    box.finish(first)

    assert box.outcomes() == {"test_waits[TP1]": "passed"}
    run = json.loads((box.out / "run-2/results.json").read_text())
    assert ([result["outcome"] for result in run["results"]], len(run["attempts"])) == (
        ["failed"],
        1,
    )
