"""`repro`, on the fake engine."""

import json
import re
import shutil
import signal

from support import LOGS, wait_until


def test_repro_replays_evidence_with_its_own_tests(box):
    body = "def test_wrong(server): assert 1 == 2\ndef test_it(server): server.generate('oom')"
    box.register("Variant(tp=2, args=['--trust-remote-code', '--page-size=4'])", body)
    box.run("run", code=1)
    result = box.run("repro", "out/registered/test_a/TP2", "--json", code=1, FAKE_GPUS="2")

    report, replayed = json.loads(result.stdout), box.starts()[1]["argv"]
    assert (report["reproduced"], report["runs"], report["failures"]) == (True, 1, 1)
    assert result.stderr.partition("\n")[0] == report["command"]
    assert "--page-size" in replayed
    assert "--trust-remote-code" not in replayed
    assert report["withheld"] == ["--trust-remote-code"]
    assert "requested_gib   2" in result.stderr


def test_repro_hunts_a_rare_fault_and_keeps_only_its_evidence(box):
    box.register("Variant(args=['--once=oom'])")
    box.run("run", code=1)
    evidence = "out/registered/test_a/TP1/attempt-1"
    result = box.run("repro", evidence, "--repeat=2", "--allow=--once")
    assert "0 of 2 runs failed: 0.0% (95% interval 0.0% to 84.2%)" in result.stdout
    assert "not reproduced" in result.stdout

    (box.root / "once-oom").unlink()
    result = box.run("repro", evidence, "--repeat=3", "--allow=--once", code=1)
    assert "1 of 3 runs failed" in result.stdout
    assert [a["state"] for a in box.attempts() if a["launch"].startswith("repro")] == ["failed"]


def test_repro_shows_a_gpu_logs_command_anywhere_and_says_what_it_needs(box):
    log = LOGS / "h200-0.5.17-fraction-0.98.log.gz"
    shown = box.run("repro", log, "--dry-run", FAKE_GPUS="0").stdout
    assert "--mem-fraction-static 0.98" in shown
    assert "--device cpu" not in shown
    assert re.search(r"GPUs +unknown +none", shown)
    assert "name this machine's copy with --model" in box.run("repro", log, code=2).stderr
    assert box.starts() == []


def test_an_attempts_folder_is_enough_to_replay_a_failed_test(box):
    body = """
        def test_other(server): assert 1 == 2
        def test_it(server): checks.answers(server, expected="Rome")
        def test_later(server): server.generate("die")
    """
    box.register(body=body)
    box.run("run", "-k", "test_it", code=1)
    shutil.move(box.out / "registered/test_a/TP1/attempt-1", box.root / "alone")
    shutil.rmtree(box.out)

    report = json.loads(box.run("repro", "alone", "--json", code=1).stdout)
    assert (report["reproduced"], report["diagnosis"]["category"]) == (True, "accuracy")


def test_variables_are_replayed_or_listed_and_a_cut_hunt_still_reports(box):
    box.register("Variant(env={'CUDA_LAUNCH_BLOCKING': '1', 'FAKE_FAULT': 'crash'})")
    box.run("run", code=1)
    hunt = box.start("repro", "out/registered/test_a/TP1", "--repeat=30", "--json")
    wait_until(lambda: len(box.starts()) > 2)
    hunt.terminate()
    result = box.finish(hunt, 128 + signal.SIGTERM)

    report = json.loads(result.stdout)
    assert "CUDA_LAUNCH_BLOCKING=1" in report["command"]
    assert (report["withheld_variables"], report["runs"] > 0) == ({"FAKE_FAULT": "crash"}, True)
    assert "withheld, unless you export it: FAKE_FAULT=crash" in result.stderr


def test_a_runs_folder_stands_for_its_last_run(box):
    box.register("Variant(name='a')", name="test_earlier")
    box.run("run", "--engine-arg=--once=oom", code=1)
    box.register("Variant(name='b')", "def test_it(server):\n    server.generate_batch(['die'])\n")
    box.run("run", "registered/test_a.py", code=1)

    assert "told to die" in box.run("diagnose", "out", code=1).stdout.splitlines()[0]
    assert "the tests of registered/test_a.py[b]" in box.run("repro", "out", "--dry-run").stdout

    box.run("run", "registered/test_earlier.py")
    assert box.run("diagnose", "out").stdout.startswith("none")
