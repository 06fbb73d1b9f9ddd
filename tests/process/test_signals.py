"""No signal reaches a process that is not ours."""

import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from harness.runtime.host import signals
from harness.runtime.host.local import Command, ProcessTree
from harness.runtime.host.signals import ChildProcess, Pidfd, signal_child, signal_if
from support import REPO, is_running, wait_until

UNSHARE = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.fixture
def fate_of_bystander(tmp_path):
    choose_a_pid = "echo 50 >/proc/sys/kernel/ns_last_pid"
    probe = ["sh", "-c", '"$@"', "sh", *UNSHARE, "sh", "-c", choose_a_pid]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs unshare, and the right to make a pid namespace and choose its pids")

    def run(scenario, sender):
        argv = [*UNSHARE, sys.executable, REPO / "tests/pid_reuse.py", scenario, sender]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def test_a_bystander_with_a_dead_ranks_pid_is_neither_watched_nor_killed(fate_of_bystander):
    assert fate_of_bystander("before_the_teardown", "pidfd") == "survived"


@pytest.mark.parametrize(
    ("scenario", "naive_sender"),
    [
        ("after_the_listing", "trusts the listing"),
        ("after_the_check", "kills by pid"),
        ("as_a_daemon_in_the_supervisors_session", "reaps at once"),
    ],
)
def test_a_bystander_survives_where_a_naive_teardown_kills_it(
    fate_of_bystander, scenario, naive_sender
):
    assert fate_of_bystander(scenario, "pidfd") == "survived"
    assert fate_of_bystander(scenario, naive_sender) == "killed"


def test_a_kernel_without_pidfds_still_tears_down_and_spares_a_bystander(fate_of_bystander):
    assert fate_of_bystander("after_the_check", "old kernel") == "survived"


@pytest.mark.parametrize("pid", [-1, 0, 1])
def test_no_signal_goes_to_a_group_or_to_init(pid, monkeypatch):
    sent = []
    monkeypatch.setattr(os, "kill", lambda *args: sent.append(args))
    monkeypatch.setattr(signals, "_pidfd_send_signal", lambda *args: sent.append(args))
    assert not signal_if(lambda process: True, pid, 0)
    signal_child(pid, 0)
    assert sent == []


def test_only_a_descendant_passes_for_one(tmp_path):
    check = (
        "import sys\n"
        "from harness.runtime.host.signals import Pidfd, signal_child, signal_if\n"
        "signal_child(int(sys.argv[1]), 9)\n"
        "print(signal_if(Pidfd.is_our_descendant, int(sys.argv[1]), 9))"
    )
    with ProcessTree([Command(["sleep", "600"], os.environ, tmp_path / "log")]) as tree:
        (grandchild,) = wait_until(tree.processes)
        assert (
            subprocess.check_output([sys.executable, "-c", check, str(grandchild.pid)])
            == b"False\n"
        )
        assert is_running(grandchild)
        assert signal_if(Pidfd.is_our_descendant, grandchild.pid, signal.SIGKILL)
        assert wait_until(tree.exit_codes) == {0: -9}


def test_a_child_keeps_its_id_until_it_is_released():
    child = ChildProcess(subprocess.Popen(["sh", "-c", "exit 7"]))
    child.wait(30)
    assert (child.exit_code(), psutil.pid_exists(child.pid)) == (7, True)
    child.release()
    assert (child.exit_code(), psutil.pid_exists(child.pid)) == (7, False)


def test_a_supervisor_sees_exits_even_if_its_parent_ignores_sigchld(tmp_path):
    previous = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        with ProcessTree([Command(["sh", "-c", "exit 7"], os.environ, tmp_path / "log")]) as tree:
            assert wait_until(tree.exit_codes) == {0: 7}
    finally:
        signal.signal(signal.SIGCHLD, previous)


def test_a_tree_may_have_more_processes_than_its_supervisor_may_open_files(tmp_path):
    argv = ["sh", "-c", "for n in $(seq 200); do sleep 600 & done; wait"]
    with ProcessTree([Command(argv, os.environ, tmp_path / "log")]) as tree:
        wait_until(lambda: len(tree.processes()) == 201)
        family = tree.processes()
        family[0].parent().rlimit(resource.RLIMIT_NOFILE, (32, 32))
    assert not any(map(is_running, family))
