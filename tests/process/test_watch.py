"""`watch`, on real processes."""

import json
import shutil
import sys

import psutil
import pytest

from harness.diagnose.signature import load_signatures
from harness.runtime.watch import watch_command
from harness.runtime.watchdog import roster, stacks

# Four ranks. One does what the test says, and the others wait for it.
JOB = """
import os, signal, subprocess, sys, time

def all_reduce():
    spins = {spins} and os.environ["RANK"] == "0"  # as NCCL does; one rank is enough
    while True: spins or time.sleep(600)

def load_data():
    time.sleep(600)

if "RANK" not in os.environ:
    envs = [dict(os.environ, RANK=str(rank)) for rank in range(4)]
    [subprocess.Popen([sys.executable, __file__], env=env) for env in envs][0].wait()
if os.environ["RANK"] == "2":
    time.sleep(2)
    {fault}
all_reduce()
"""


def watch(project, *command, stall=2, code=1):
    result = project.run("watch", "--json", f"--stall={stall}", "--", *command, code=code)
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize(
    ("fault", "stall", "outcome", "category", "ranks"),
    [
        ("load_data()", 3, "hung", "stall", [2]),
        ("pass", 3, "hung", "stall", []),
        ("os.kill(os.getpid(), signal.SIGSTOP)", 60, "hung", "stall", [2]),
        ("os.kill(os.getpid(), signal.SIGKILL)", 60, "failed", "rank-died", [2]),
        ("raise KeyError('topk_idx')", 60, "failed", "unknown", [2]),
    ],
)
def test_the_rank_at_fault_is_named(project, command, fault, stall, outcome, category, ranks):
    job = project.write("job.py", JOB.format(fault=fault, spins=stall < 60))
    report, text = watch(project, sys.executable, job, stall=stall)

    assert (report["outcome"], report["diagnosis"]["category"]) == (outcome, category)
    assert [suspect["rank"] for suspect in report["suspects"]] == ranks
    assert report["diagnosis"]["rank"] == (ranks[0] if ranks else None)
    assert ("cannot tell which rank" in text) is (not ranks)
    states = json.loads((project.out / "watch/attempt-1/ranks.json").read_text())["ranks"]
    assert [state["rank"] for state in states] == [0, 1, 2, 3]
    assert states[0]["stack"][0][0] == "all_reduce"
    assert not any(psutil.pid_exists(state["pid"]) for state in states)
    later = json.loads(command("diagnose", "--json", report["evidence"], code=1))
    assert later["fingerprint"] == report["diagnosis"]["fingerprint"]


def test_silent_work_is_no_stall_even_as_it_passes_to_a_new_process(monkeypatch, tmp_path):
    monkeypatch.setattr(roster, "REFRESH_INTERVAL_S", 3600)  # the routine search comes too late
    # A shell under a compiler's name, then a slow reader.
    compiler = shutil.copy("/bin/bash", tmp_path / "ptxas")
    compile_ = f"{compiler} -c 'while ((SECONDS < 4)); do :; done'"
    read = "import time\nf = open('/dev/zero', 'rb', 0)\n"
    read += "for _ in range(300): f.read(65536); time.sleep(.01)"
    argv = ["sh", "-c", f'{compile_}; {sys.executable} -c "{read}"']
    verdict, _ = watch_command(argv, tmp_path, load_signatures(), 2, len)
    assert verdict is None


def test_a_failure_is_diagnosed_and_the_output_passed_on(project):
    report, text = watch(
        project,
        "sh",
        "-c",
        "echo 'CUDA out of memory.'; exit 3 # --api-key sesame1",
        "Bearer sesame2",
        *("--password", "open sesame3"),
        "HF_TOKEN=sesame4 login --password 'open sesame5'",
        'run("serve --api-key sesame6 --tp 2"); H="Authorization: Bearer sesame7";',
    )
    assert (report["outcome"], report["diagnosis"]["category"]) == ("failed", "gpu-oom")
    assert text.startswith("CUDA out of memory.\n")
    script = (project.out / "watch/attempt-1/command.sh").read_text()
    assert ("sesame" in script, "HF_TOKEN=<hidden> login" in script) == (False, True)


def test_an_alarming_line_explains_a_stall_and_ends_nothing_itself(project):
    alarm = "echo 'an illegal memory access was encountered'"
    report, _ = watch(project, "sh", "-c", f"{alarm}; sleep 600")
    assert report["diagnosis"]["category"] == "illegal-memory-access"
    report, _ = watch(project, "sh", "-c", f"{alarm}; sleep 4; echo recovered", stall=60, code=0)
    assert report["outcome"] == "passed"


def test_a_hang_that_keeps_printing_is_examined_at_the_timeout(project):
    fault = "for n in range(6000): print('tick', n); time.sleep(0.1)"
    job = project.write(
        "job.py", JOB.format(fault=fault, spins=False).replace("time.sleep(2)", "pass")
    )
    result = project.run("watch", "--json", "--timeout=2", "--", sys.executable, job, code=1)

    report = json.loads(result.stdout)
    assert (report["outcome"], report["diagnosis"]["rank"]) == ("hung", 2)


def test_a_silent_exit_is_still_explained(project):
    report, _ = watch(project, "sh", "-c", "exit 7")
    assert report["diagnosis"]["category"] == "unknown"
    assert report["diagnosis"]["summary"] == "the command exited with code 7"


def test_it_fits_into_a_pipeline(project):
    pipeline = f"seq 500000 | {project.bin}/moe-harness watch -- cat | head -1"
    result = project.run("-c", pipeline, program="/bin/sh")
    assert (result.stdout, result.stderr) == ("1\n", "")


def test_a_missing_command_is_bad_input(project):
    assert "no-such-program: no such command" in project.refusal("watch", "--", "no-such-program")


@pytest.mark.parametrize("py_spy", [None, "/bin/false"])
def test_without_py_spy_or_its_rights_only_the_stacks_are_lost(monkeypatch, tmp_path, py_spy):
    monkeypatch.setattr(stacks, "_find_py_spy", lambda: py_spy)
    argv = ["sh", "-c", "RANK=0 sleep 600 & RANK=1 sh -c 'sleep 0.3; kill -STOP $$'"]
    verdict, folder = watch_command(argv, tmp_path, load_signatures(), 60, len)

    assert (verdict.diagnosis.category, verdict.diagnosis.rank) == ("stall", 1)
    assert "py-spy" in (folder / "ranks.stacks").read_text()


@pytest.mark.parametrize(
    ("ending", "category"), [("exit 7", "unknown"), ("kill -9 $$", "rank-died")]
)
def test_a_logged_error_explains_an_exit_code_but_not_a_signal(project, ending, category):
    script = f"echo 'ERROR:root:the cache has gone'; {ending}"
    found = json.loads(project.run("watch", "--json", "--", "sh", "-c", script, code=1).stdout)
    diagnosis = found["diagnosis"]
    assert diagnosis["category"] == category
    assert "the cache has gone" in " ".join([diagnosis["summary"], *diagnosis["notes"]])
