import os
import socket
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from harness.engines.client import Client
from harness.runtime.host import local
from harness.runtime.host.local import Command, ProcessTree
from harness.runtime.watchdog.job import LocalJob
from harness.serving.readiness import Readiness
from support import is_running, wait_until


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "GRACE_S", 0.2)

    def make(*argv, **options):
        return ProcessTree([Command(argv, os.environ, tmp_path / "log")], **options)

    return make


def sleepers(tree, count):
    def found():
        return [process for process in tree.processes() if process.name() == "sleep"]

    wait_until(lambda: len(found()) == count)
    return found()


def test_no_descendant_escapes_and_no_namesake_is_touched(tree):
    script = "trap '' TERM; (setsid env -i sleep 600 &); sleep 600 & sleep 600"
    with psutil.Popen(["sleep", "600"]) as namesake:
        with tree("bash", "-c", script) as running:
            ours = sleepers(running, 3)
        assert not any(map(is_running, ours))
        assert is_running(namesake)
        namesake.kill()


def test_the_tree_is_cleared_even_if_its_supervisor_was_killed(tree):
    with tree("bash", "-c", "env -i sleep 600 & setsid sleep 600 & wait") as running:
        ours = sleepers(running, 2)
        ours[0].parent().parent().kill()
        assert wait_until(running.exit_codes) == {0: -9}
    assert not any(map(is_running, ours))


def test_a_stopped_supervisor_is_woken_to_clear_up(tree, monkeypatch):
    monkeypatch.setattr(local, "KILL_TIMEOUT_S", 5)
    with tree("sleep", "600") as running:
        (sleeper,) = sleepers(running, 1)
        (supervisor := sleeper.parent()).suspend()
    assert not any(map(is_running, (sleeper, supervisor)))


def test_a_stopped_command_is_woken_to_exit_in_good_order(tree, tmp_path):
    script = "trap 'echo bye; exit' TERM; sleep 600 & wait"
    with tree("sh", "-c", script, grace_s=20) as running:
        sleepers(running, 1)[0].parent().suspend()
    assert "bye" in (tmp_path / "log").read_text()


def test_the_log_is_whole_by_the_time_an_exit_is_seen(tree, tmp_path):
    with tree("bash", "-c", "seq 50000; echo last >&2; exit 7") as running:
        assert wait_until(running.exit_codes) == {0: 7}
        assert "50000\nlast\n" in (tmp_path / "log").read_text()


def test_a_wait_gives_the_exit_code_or_none_after_its_time(tree):
    ticks = []
    with tree("sleep", "600") as running:
        assert running.wait(0.2, lambda: ticks.append(1)) is None
        assert ticks
    with tree("sh", "-c", "exit 7") as running:
        assert running.wait() == 7


def test_a_command_that_cannot_run_is_an_exit(tree, tmp_path):
    with tree("/no/such/program") as running:
        assert wait_until(running.exit_codes) == {0: 127}
    assert "cannot run /no/such/program" in (tmp_path / "log").read_text()


def test_only_shared_memory_that_the_tree_made_and_mapped_is_removed(tree):
    prefix = f"/dev/shm/test-{uuid.uuid4().hex}"
    files = [Path(prefix + end) for end in ("-q1", "-q2", "-q3", "-weights")]
    ours, _, borrowed, weights = files
    script = (
        "import mmap, subprocess, sys\n"
        "open(sys.argv[1], 'w').write('x')\n"
        "maps = [mmap.mmap(f.fileno(), 0) for f in [open(name, 'r+') for name in sys.argv[1:]]]\n"
        "subprocess.run(['sleep', '600'])"
    )
    argv = (sys.executable, "-c", script, str(ours), str(borrowed), str(weights))
    try:
        for file in files[1:]:
            file.write_text("x")
        with tree(*argv, shared_memory=[f"{prefix}-q*"]) as running:
            sleepers(running, 1)
        assert [file.exists() for file in files] == [False, True, True, True]
    finally:
        for file in files:
            file.unlink(missing_ok=True)


def test_shared_memory_that_a_stranger_made_meanwhile_stays(tree, tmp_path):
    file = Path(f"/dev/shm/test-{uuid.uuid4().hex}")
    script = (
        "import mmap, os, subprocess, sys, time\n"
        "print('up', flush=True)\n"
        "while not os.path.exists(sys.argv[1]) or not os.path.getsize(sys.argv[1]):\n"
        "    time.sleep(0.02)\n"
        "kept = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)\n"
        "subprocess.run(['sleep', '600'])"
    )
    with ExitStack() as stranger:
        with tree(sys.executable, "-c", script, str(file), shared_memory=[str(file)]) as running:
            wait_until(lambda: (log := tmp_path / "log").exists() and log.read_text())
            stranger.callback(file.unlink, missing_ok=True)
            stranger.enter_context(file.open("wb", buffering=0)).write(b"x")
            sleepers(running, 1)
        assert file.exists()


def test_the_sigquit_of_a_crashing_orphan_does_not_end_the_supervisor(tree):
    with tree("sh", "-c", "kill -QUIT $PPID; sleep 0.3; exit 7") as running:
        assert wait_until(running.exit_codes) == {0: 7}


def test_a_flood_of_output_keeps_its_head_and_its_tail(tree, tmp_path):
    script = "echo first; yes 'the same error again' | head -c 70000000; echo; echo last"
    with tree("sh", "-c", script) as running:
        assert wait_until(running.exit_codes, 100) == {0: 0}
    kept = (tmp_path / "log").read_bytes()
    assert (kept[:6], kept[-5:]) == (b"first\n", b"last\n")
    assert len(kept) < 40 << 20
    assert b"bytes of output are left out here" in kept


def test_a_strangers_server_on_our_port_is_not_readiness(tree, tmp_path):
    says_ready = "echo 'The server is fired up and ready to roll!'; sleep 600"
    with socket.create_server(("127.0.0.1", 0)) as stranger, tree("sh", "-c", says_ready) as ours:
        client = Client(f"http://127.0.0.1:{stranger.getsockname()[1]}")
        problem = Readiness(LocalJob(ours, [], tmp_path), client, 30, str).look(quiet_s=0)
    assert problem.endswith("is taken by a process that is not this server")
