"""Leases and teardown where each harness is process 1 of its own namespaces, as in Docker."""

import signal
import subprocess

import pytest

from support import WAITS, descendants, is_running, wait_until, waiting_line

UNSHARE = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--uts"]
# Each has its own host name and out/, and sees the machine's lease folder under a path of its own.
ENTRYPOINT = """
hostname "$0" && mkdir -p leases out "$0" "out-$0" &&
mount --bind leases "$0" && mount --bind "out-$0" out && exec "$@" --lease-dir="$0" --out=out
"""


@pytest.fixture
def container(box):
    if subprocess.run(["sh", "-c", '"$@" true', "sh", *UNSHARE], capture_output=True).returncode:
        pytest.skip("needs unshare, and the right to make namespaces")

    def run(name):
        box.prefix = [*UNSHARE, "--kill-child", "sh", "-c", ENTRYPOINT, name]
        return box.start("run")

    return run


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_containers_share_leases_and_lose_them_when_they_end(box, container, ending):
    box.register("Variant(tp=4)", WAITS)
    first = container("first")
    box.wait_for_servers(1, first)
    second = container("second")
    box.wait_for_servers(2, first, second)
    third = container("third")
    waiting = waiting_line(third)
    assert "(pid 1 on first), registered/test_a.py[TP4] (pid 1 on second)" in waiting
    one, two = box.starts()
    assert (one["gpus"], two["gpus"], one["port"] != two["port"]) == ("0,1,2,3", "4,5,6,7", True)

    init, *_ = family = descendants(first)
    init.send_signal(ending)
    wait_until(lambda: len(box.starts()) == 3)
    assert box.starts()[2]["gpus"] == "0,1,2,3"
    wait_until(lambda: not any(map(is_running, family)))
    box.write("go", "")
    for process in (second, third):
        box.finish(process)
    assert box.held_leases() == []
