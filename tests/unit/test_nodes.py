import os
import socket
import threading
from types import SimpleNamespace

import pytest

from harness.core.errors import HostUnusableError, InfrastructureError, InputError
from harness.core.runner import Runner
from harness.diagnose.ranks import RankLayout
from harness.runtime.host import gpus
from harness.runtime.host.local import Command, ProcessTree
from harness.runtime.nodes import address
from harness.runtime.watchdog import job
from support import wait_until

RACK = Runner(name="rack", nodes=4, gpus=4, gpu_name="NVIDIA GB300")
REGISTERED = """
from harness import *
pytestmark = register(
    Model("deepseek-ai/DeepSeek-V3"), variants=[Variant(tp=8)], runners=["8-gpu-gb300"], suite="s"
)
def test_it(server): pass
"""


@pytest.mark.parametrize(("ranks", "nodes"), [(1, 1), (4, 1), (6, 2), (8, 2), (9, 3), (16, 4)])
def test_a_launch_takes_the_fewest_nodes_that_share_it_equally(ranks, nodes):
    assert RACK.nodes_for(ranks) == nodes


@pytest.mark.parametrize(("ranks", "complaint"), [(32, "rack has 16"), (7, "shared equally")])
def test_ranks_that_fit_no_number_of_nodes(ranks, complaint):
    with pytest.raises(InputError, match=complaint):
        RACK.nodes_for(ranks)


def test_a_word_that_slurm_would_run_is_refused():
    with pytest.raises(InputError, match="--name=value, not '-p'"):
        Runner(name="rack", gpus=0, salloc_args=["-p", "main"])


def test_a_wedged_driver_is_given_up_on(monkeypatch):
    monkeypatch.setattr(gpus, "START_TIMEOUT_S", 0.01)
    monkeypatch.setattr(gpus, "_has_driver", (released := threading.Event()).wait)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(HostUnusableError, match="NVML gave no answer"):
        gpus.visible_gpus()
    released.set()


def test_a_wedged_driver_does_not_cost_the_stacks(monkeypatch, tmp_path):
    monkeypatch.setattr(job, "NVML_TIMEOUT_S", 0.01)
    wedged = SimpleNamespace(index=0, state=(released := threading.Event()).wait)
    with ProcessTree([Command(["sleep", "600"], os.environ, tmp_path / "log")]) as tree:
        wait_until(tree.processes)
        job_snapshot = job.LocalJob(tree, [wedged], tmp_path).examine(RankLayout())
    released.set()
    assert (len(job_snapshot.ranks), job_snapshot.gpus[0]["unknown"]) == (1, "NVML gave no answer")


def test_a_name_that_resolves_to_loopback_gives_way_to_the_route_to_a_peer(monkeypatch):
    monkeypatch.setattr(socket, "gethostbyname", {"me": "127.0.1.1"}.get)
    assert address.own_address("me", "127.0.0.1") == ("127.0.0.1", "lo")


def test_a_name_that_does_not_resolve(monkeypatch):
    def refuse(name):
        raise socket.gaierror("Name or service not known")

    monkeypatch.setattr(socket, "gethostbyname", refuse)
    with pytest.raises(InfrastructureError, match="IPv4 address for me"):
        address.own_address("me")


def test_a_cluster_can_be_previewed_with_no_slurm_and_is_refused_a_run(project):
    project.write("registered/test_a.py", REGISTERED)
    script = project.run("run", "--dry-run", "--runner=8-gpu-gb300", PATH="/nowhere").stdout
    assert "from: salloc --job-name=moe-harness --exclusive" in script
    assert script.count("--dist-init-addr NODE0:") == script.count("--nnodes 2") == 2
    assert "mem-fraction-static: engine default" in script
    assert "has no salloc" in project.refusal(
        "run", "--runner=8-gpu-gb300", code=3, PATH="/nowhere"
    )
