"""Shards, reruns and SGLang's own files, with real processes."""

import json
import signal

import psutil

from sglang_files import write_theirs
from support import wait_until

FAILS_ONCE = """
    from pathlib import Path
    if not (marker := Path("{marker}")).exists():
        marker.touch()
        assert 1 == 2, "{message}"
    print("[METRIC] speed=3.5")
"""
SLEEPS = """
    import os, time
    print(os.getpid(), file=open("../pid", "w"), flush=True)
    time.sleep(600)
"""
# Variant c fails until the file `mended` appears.
TESTS = """
    def test_parity(server):
        assert server.variant.name != "c" or Path("mended").exists()
        checks.parity(server)

    def test_without_a_server():
        pass
"""


def test_a_nightly_in_shards_with_a_rerun(project, scripted, command):
    project.register("Variant(name='a'), Variant(name='b'), Variant(name='c')", TESTS)
    project.run("partition", "--suite=nightly", "--runner=cpu", "--size=2", "--out=plan.json")
    url = f"--server-url={scripted.url}"
    project.run("run", "--plan=plan.json", "--auto-partition-id=0", "--out=0", url, code=1)
    assert "shard 1 of 2 left no results" in command("merge", "0", "1", code=1)
    assert "shard 0 of 2 left no results" in command("merge", "--plan=plan.json", code=1)
    project.run("run", "--plan=plan.json", "--auto-partition-id=1", "--out=1", url)
    project.run("merge", "0", "1", "--out=out", code=1)
    assert project.outcomes() == {
        "test_parity[a]": "passed",
        "test_without_a_server": "passed",
        "test_parity[c]": "failed",
        "test_parity[b]": "passed",
    }

    project.write("mended", "")
    project.run("run", "--failed=out", url)
    assert list(project.outcomes().values()) == ["passed"] * 4  # c against the earlier baseline
    assert project.results()["test_parity[c]"]["flaky"]
    assert (project.out / "results.json.previous").exists()

    project.run(
        "run",
        "--plan=plan.json",
        "--auto-partition-id=0",
        "--out=0",
        "--pytest-arg=--deselect=registered/test_a.py::test_parity[c]",
        url,
    )
    assert "1 not run" in command("merge", "0", "1", code=1)


def test_their_files_run_beside_ours_with_sglangs_flags_and_summary(project, scripted):
    noisy = write_theirs(
        project.root, "test_a.py", main=FAILS_ONCE.format(marker="a", message="no headroom")
    )
    oom = write_theirs(
        project.root,
        "test_b.py",
        main="raise SystemExit('torch.OutOfMemoryError: CUDA out of memory.')",
    )
    write_theirs(project.root, "test_c.py", main="")
    write_theirs(project.root, "test_d.py", 'register_cpu_ci(5, "s", disabled="why")')
    project.register(body="def test_ours():\n    pass", name="test_z", suite="s")
    flags = "--continue-on-error", "--enable-retry", "--retry-wait-seconds=0"
    output = project.run("run", "--hw=cpu", "--suite=s", "--runner=cpu", *flags, code=1).stdout

    assert list(project.outcomes().values()) == ["passed", "failed", "failed", "skipped", "passed"]
    results = project.results()
    assert (results[noisy]["flaky"], results[noisy]["metrics"]) == (True, {"speed": 3.5})
    assert results[oom]["diagnosis"]["category"] == "gpu-oom"
    assert len(list(project.out.glob("test/registered/test_b/attempt-*"))) == 1
    assert len(list(project.junit())) == 5
    assert "Test Summary: 1/3 passed\nRetries: 1 test(s) were retried" in output
    timings = output.split("TIMINGS")[1].splitlines()[1:-1]
    assert [json.loads(line)["passed"] for line in timings] == [True, False, False]


def test_a_file_that_overruns_is_ended_with_its_stacks_and_stops_the_run(project):
    slow = write_theirs(
        project.root, "test_a.py", main="import time\nwhile True: print('.'); time.sleep(0.1)"
    )
    write_theirs(project.root, "test_b.py")
    output = project.run("run", "--hw=cpu", "--timeout-per-file=1", code=1).stdout
    assert f"{slow} (stall: timeout after 1s)" in output
    assert list(project.outcomes().values()) == ["failed", "not-run"]
    assert list(project.out.rglob("ranks.stacks"))


def test_a_cancelled_shard_leaves_nothing_running_and_fails_the_merge(project, command):
    write_theirs(project.root, "test_a.py", main=SLEEPS)
    shard = "run", "--hw=cpu", "--auto-partition-size=2"
    process = project.start(*shard, "--auto-partition-id=0", "--out=0")
    pid = wait_until(lambda: (file := project.root / "pid").exists() and file.read_text())
    process.send_signal(signal.SIGTERM)
    project.finish(process, code=128 + signal.SIGTERM)
    assert not psutil.pid_exists(int(pid))
    assert "has nothing to run" in command(*shard, "--auto-partition-id=1", "--out=1")
    assert "the run ended before" in command("merge", "0", "1", code=1)


def test_a_rerun_keeps_to_the_first_runs_selection(command, tmp_path):
    calls = 'register_cpu_ci(3, "s", disabled="hangs")\nregister_cuda_ci(3, "other")'
    write_theirs(tmp_path, "test_a.py", calls, main="raise SystemExit(1)")
    # First, since `merge` leaves out a run that is older than its plan.
    command("partition", "--suite=s", "--runner=8-gpu-h200", "--size=1", "--out=h200.json")
    command("partition", "--hw=cpu", "--suite=s", "--runner=cpu", "--size=1", "--out=plan.json")
    command("merge", "--plan=plan.json", "--out=lost", code=1)
    assert "1 skipped: disabled: hangs" in command("run", "--failed=lost", code=5)
    assert "these ran on cpu" in command("merge", "--plan=h200.json", "out", code=2)


def test_a_plan_that_no_longer_fits_is_refused_and_leaves_no_old_pass(command, tmp_path):
    write_theirs(tmp_path, "test_a.py")
    command("partition", "--suite=s", "--runner=cpu", "--size=2", "--out=plan.json")
    run = "run", "--plan=plan.json"
    command(*run, "--auto-partition-id=1")
    assert "nothing failed" in command("run", "--failed=out")
    assert "counts from 0 to 1" in command(*run, "--auto-partition-id=2", code=2)
    assert [path.name for path in sorted((tmp_path / "out").iterdir())] == [
        "junit.xml.previous",
        "results.json.previous",
    ]
    assert "goes with" in command(*run, code=2)
    assert "is for cpu, and this is 8-gpu-h200" in command(
        *run, "--auto-partition-id=0", "--runner=8-gpu-h200", code=2
    )

    command(*run, "--auto-partition-id=1", "--out=old")
    write_theirs(tmp_path, "test_new.py")
    assert "test_new.py is in no shard" in command(*run, "--auto-partition-id=0", code=2)
    command("run", "--hw=cpu", "--auto-partition-size=3", "--auto-partition-id=2", "--out=new")
    assert "different plans" in command("merge", "old", "new", code=2)


def test_a_rerun_after_a_mistyped_command_is_led_to_the_earlier_results(box):
    box.register(body="def test_it(server):\n    assert Path('mended').exists()\n")
    box.run("run", code=1)
    box.refusal("run", "--suite=mistyped", code=5)
    box.write("mended", "")

    previous = box.refusal("run", "--failed=out").split()[-1]
    box.run("run", "--failed", previous)
    assert box.outcomes() == {"test_it[TP1]": "passed"}
