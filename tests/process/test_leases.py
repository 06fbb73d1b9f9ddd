import errno
import multiprocessing
import os
import random
import socket
import time

import pytest

from harness.core.errors import InfrastructureError
from harness.runtime.host.leases import Leases
from support import wait_until

GPUS = [f"GPU-{index}" for index in range(8)]


@pytest.fixture
def leases(tmp_path):
    return Leases(tmp_path / "leases", timeout_s=30)


@pytest.fixture
def spawn():
    processes = []

    def start(function, *args):
        processes.append(multiprocessing.get_context("fork").Process(target=function, args=args))
        processes[-1].start()
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.join()


def hold(leases, count, folder, name):
    """Leaves NAME.waiting and NAME.holding in `folder`, and lets go on NAME.done."""
    with leases.hold(GPUS, count, name, lambda _: (folder / f"{name}.waiting").touch()):
        (folder / f"{name}.holding").touch()
        wait_until((folder / f"{name}.done").exists)


def churn(leases, folder, seed):
    randomness = random.Random(seed)
    for _ in range(6):
        with leases.hold(GPUS, randomness.choice([1, 2, 4, 8]), "churn", str) as lease:
            claims = [folder / str(name) for name in (*lease.gpu_uuids, lease.port_blocks[0][0])]
            for claim in claims:
                claim.touch(exist_ok=False)
            time.sleep(0.02)
            for claim in claims:
                claim.unlink()


def test_no_gpu_or_port_is_ever_held_twice(leases, spawn, tmp_path):
    processes = [spawn(churn, leases, tmp_path, seed) for seed in range(5)]
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [0] * 5


def test_a_small_request_does_not_overtake_a_large_one(leases, spawn, tmp_path):
    for name, count, state in [("a", 1, "holding"), ("big", 8, "waiting"), ("b", 1, "waiting")]:
        spawn(hold, leases, count, tmp_path, name)
        wait_until((tmp_path / f"{name}.{state}").exists)
    (tmp_path / "a.done").touch()
    wait_until((tmp_path / "big.holding").exists)
    assert not (tmp_path / "b.holding").exists()
    (tmp_path / "big.done").touch()
    wait_until((tmp_path / "b.holding").exists)


def test_a_queue_for_other_gpus_is_not_in_the_way(leases, spawn, tmp_path):
    for name, state in [("a", "holding"), ("b", "waiting")]:
        spawn(hold, leases, 8, tmp_path, name)
        wait_until((tmp_path / f"{name}.{state}").exists)
    with leases.hold(["GPU-other"], 1, "me", pytest.fail) as lease:
        assert lease.gpu_uuids == ("GPU-other",)


def test_leases_and_places_in_the_queue_die_with_their_holders(leases, spawn, tmp_path):
    holder = spawn(hold, leases, 8, tmp_path, "a")
    wait_until((tmp_path / "a.holding").exists)
    waiter = spawn(hold, leases, 8, tmp_path, "b")
    wait_until((tmp_path / "b.waiting").exists)
    for process in (waiter, holder):
        process.kill()
        process.join()
    with leases.hold(GPUS, 8, "me", pytest.fail) as lease:
        assert list(lease.gpu_uuids) == GPUS


def test_a_forked_child_does_not_keep_the_lease(leases, spawn, tmp_path):
    with leases.hold(GPUS, 8, "parent", str):
        spawn(lambda: ((tmp_path / "forked").touch(), time.sleep(60)))
        wait_until((tmp_path / "forked").exists)
    with leases.hold(GPUS, 8, "next", pytest.fail) as lease:
        assert list(lease.gpu_uuids) == GPUS


def test_a_ticket_that_cannot_be_written_blocks_nobody(leases, monkeypatch):
    def fail(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full_disk:
        full_disk.setattr("os.pwrite", fail)
        with pytest.raises(InfrastructureError, match="No space"), leases.hold(GPUS, 1, "a", str):
            pass
    with leases.hold(GPUS, len(GPUS), "b", str) as lease:
        assert len(lease.gpu_uuids) == len(GPUS)


def test_a_timeout_names_the_holder(leases):
    with (
        leases.hold(GPUS, 1, "f.py[TP1]", str),
        pytest.raises(InfrastructureError, match=rf"held by f.py\[TP1\] \(pid {os.getpid()} "),
        Leases(leases.folder, 0.1).hold(GPUS, 8, "big", str),
    ):
        pass


def test_a_port_in_use_without_a_lease_is_avoided(leases):
    with leases.hold([], 0, "a", str) as lease:
        port = lease.port_blocks[0][40]
    with socket.create_server(("127.0.0.1", port)), leases.hold([], 0, "b", str) as lease:
        assert port not in lease.port_blocks[0]


def test_ports_that_are_busy_for_a_while_are_waited_for(leases, monkeypatch):
    with leases.hold([], 0, "a", str) as lease:
        monkeypatch.setenv(
            "MOE_HARNESS_PORTS", f"{lease.port_blocks[0].start}-{lease.port_blocks[0].stop}"
        )
    with (
        socket.create_server(("127.0.0.1", lease.port_blocks[0][40])) as squatter,
        leases.hold([], 0, "b", lambda message: squatter.close()) as later,
    ):
        assert (later.port_blocks[0], squatter.fileno()) == (lease.port_blocks[0], -1)
