"""Text alone never ends a job, and progress is what changes."""

import json
import sys

import psutil
import pytest

from sglang_files import write_theirs
from support import GENERATES

ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered"
CRASH = f"Scheduler hit an exception: Traceback (most recent call last):\n{ILLEGAL_ACCESS}"
PRELUDE = "import itertools, os, signal, subprocess, sys, threading, time\n"
TWO_FUNCTIONS = """
def forward(end):
    while time.time() < end: pass
def backward(end):
    while time.time() < end: pass
def train():
    for _ in range(10):
        forward(time.time() + 0.5)
        backward(time.time() + 0.5)
"""
HELPER = "helper = subprocess.Popen(['sleep', '600']); helper.send_signal(signal.SIGSTOP)\n"
HEALTHY = {
    "another port": (
        300,
        "print('[Errno 98] Address already in use; taking another port'); time.sleep(9)",
    ),
    "a quoted crash": (300, f"print({CRASH!r}); time.sleep(4)"),
    "two functions": (3, TWO_FUNCTIONS + "def with_retry(): train()\nwith_retry()"),
    "two functions in a thread": (3, TWO_FUNCTIONS + "threading.Thread(target=train).start()"),
    "a count that rises": (
        3,
        "for n in range(20): print(f'Waiting for shards: {n} of 20 done'); time.sleep(0.4)",
    ),
    "dots": (2, "for n in range(20): print(end='.'); time.sleep(0.25)"),
    "a stopped helper": (
        300,
        HELPER + "for n in range(14): print('step', n); time.sleep(0.5)\nhelper.kill()",
    ),
    "a stopped helper, in silence": (300, HELPER + "time.sleep(7); helper.kill()"),
    "a debugger": (
        2,
        "import ctypes\n"
        "if not (child := os.fork()):\n"
        "    ctypes.CDLL(None).ptrace(0, 0, 0, 0); os.kill(os.getpid(), signal.SIGSTOP)\n"
        "time.sleep(6); os.kill(child, 9)",
    ),
}
HUNG = {
    "sleeps": "time.sleep(600)",
    "polls": "while True: print('polling the queue'); time.sleep(0.1)",
    "waits for a rank": "while True: print('Waiting for rank 1 to join'); time.sleep(0.1)",
    "logs the time": (
        "import logging; logging.basicConfig(format='%(asctime)s %(message)s')\n"
        "for n in itertools.count():\n"
        "    logging.error('queue is empty'); logging.error(f'still waiting after {n / 10} s')\n"
        "    time.sleep(0.1)"
    ),
    "spins": (
        "def spin_here():\n    while True: pass\nif os.fork(): time.sleep(600)\nelse: spin_here()"
    ),
}


def watch(project, *command, stall=300, code=0):
    result = project.run(
        "watch", "--json", f"--stall={stall}", "--timeout=90", "--", *command, code=code
    )
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_is_left_alone(project, name):
    stall, source = HEALTHY[name]
    job = project.write("job.py", PRELUDE + source)
    assert watch(project, sys.executable, job, stall=stall)[0]["outcome"] == "passed"


@pytest.mark.parametrize("name", HUNG)
def test_a_job_in_which_nothing_changes_is_hung(project, name):
    job = project.write("job.py", PRELUDE + HUNG[name])
    report, _ = watch(project, sys.executable, job, stall=3, code=1)
    assert (report["outcome"], report["diagnosis"]["signature"]) == ("hung", "watchdog-stall")


def test_the_id_of_a_passing_test_is_no_failure(project, command):
    source = """
        import time, pytest
        @pytest.mark.parametrize("name", ["EOFError", "CUDA out of memory"])
        def test_closed(name): pass
        def test_slow(): time.sleep(9)
    """
    report, _ = watch(project, project.bin / "pytest", "-v", project.write("test_x.py", source))
    assert report["outcome"] == "passed"
    assert "none" in command("diagnose", report["evidence"])


def test_their_file_may_speak_of_a_server_that_it_stopped(project):
    main = "import time; print('Connection closed by peer [127.0.0.1]:38546'); time.sleep(36)"
    project.run("run", "--runner=cpu", write_theirs(project.root, "test_x.py", main=main))
    assert list(project.outcomes().values()) == ["passed"]


def test_work_that_a_command_leaves_running_may_finish(project):
    watch(project, "sh", "-c", "(sleep 2; echo whole > upload.txt) & echo started")
    assert (project.root / "upload.txt").read_text() == "whole\n"


def test_work_that_is_left_running_may_listen_on_a_port(project):
    source = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); time.sleep(3)"
    watch(project, "sh", "-c", f'({sys.executable} -c "{source}" && touch saved) & sleep 1')
    assert (project.root / "saved").exists()


@pytest.mark.parametrize(
    "left",
    ["sleep 600", "for n in $(seq 6000); do echo sample $n; sleep 0.1; done"],
    ids=["idle", "a monitor"],
)
def test_what_it_leaves_and_would_never_finish_is_ended(project, left):
    _, text = watch(project, "sh", "-c", f"{left} & echo $! > pid", stall=0.8)
    pid = int((project.root / "pid").read_text())
    assert f"ending pid {pid}" in text
    assert not psutil.pid_exists(pid)


@pytest.mark.parametrize(
    "text",
    [
        ILLEGAL_ACCESS,
        CRASH,
        "[Errno 98] error while attempting to bind on address",
        "The docs say: " * 500 + "Watchdog caught collective operation timeout",
    ],
    ids=["illegal access", "crash", "port", "long"],
)
def test_a_logged_prompt_does_not_end_its_server(box, command, text):
    body = f"def test_asks(server):\n    server.generate({text!r})\n    time.sleep(1)\n"
    box.register("Variant(args=['--log-requests'])", body + GENERATES)
    box.run("run")
    assert text[-20:] in next(box.out.rglob("server.log")).read_text()
    assert command("diagnose", box.out).startswith("none")


def test_a_server_that_reports_its_crash_fails_at_once_though_it_stays_up(box):
    body = f"def test_it(server):\n    server.generate({'say ' + CRASH!r})\n    time.sleep(600)"
    box.register(body=body)
    box.run("run", code=1)
    assert box.results()["test_it[TP1]"]["diagnosis"]["category"] == "illegal-memory-access"


def test_a_servers_alarm_is_only_evidence_unless_the_project_calls_it_fatal(box):
    body = "def test_it(server):\n    server.generate('say {}')\n    time.sleep({})"
    box.register(body=body.format(f"RuntimeError: {ILLEGAL_ACCESS}", 1))
    box.run("run")
    own = "id = 'x'\ncategory = 'bad-config'\nmatch = 'licence lost'\nfatal = true\n"
    box.write("signatures/own.toml", f"[[signature]]\n{own}source = 'us'\nexample = 'licence lost'")
    box.register(body=body.format("licence lost", 600))
    box.run("run", code=1)
    assert box.results()["test_it[TP1]"]["diagnosis"]["signature"] == "x"


def test_a_watched_server_that_reports_its_crash_is_ended(box):
    server = [sys.executable, "-m", "sglang.launch_server", "--fault=crash-and-stay"]
    report, _ = watch(box, *server, code=1)
    assert (report["outcome"], report["diagnosis"]["category"]) == ("failed", "gpu-oom")
