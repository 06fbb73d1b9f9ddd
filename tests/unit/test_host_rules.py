import json
import os
from types import SimpleNamespace

import pytest

from harness.runtime.doctor.gather import gather
from harness.runtime.doctor.judge import judge
from harness.runtime.doctor.probes import rdma, system
from harness.runtime.doctor.probes.request import ProbeRequest
from harness.runtime.doctor.rule import load_rules
from harness.runtime.doctor.snapshot import Snapshot, save_snapshots
from support import REPO

RULES = load_rules(REPO)
HEALTHY = {
    "driver.state": "ok",
    "driver.version": "580.65.06",
    "driver.cuda": "13.0",
    "gpus.count": 8,
    "gpus.model": "NVIDIA H200",
    "gpu.0.used_gib": 0.6,
    "gpu.0.fabric": "ready",
    "runner.name": "box",
    "runner.gpus": 8,
    "runner.gpu_name": "nvidia h200",
    "runner.idle_gib": 2.0,
    "runner.nodes": 2,
    "engine.found": True,
    "engine.path": "/python",
    "engine.cuda": "13.0.96",
    "engine.nccl": "2.30.4",
    "engine.deepep": "2.1.0+abc",
    "rdma.active_ports": 8,
    "rdma.ports_per_card": 1,
    "rdma.accessible": True,
    "libmlx5.version": "1.25",
    "kernel.peer_memory": True,
    "kernel.gdrcopy": False,
    "kernel.peer_mapping": True,
    "kernel.imex_channels": 0,
    "port.mlx5_0:1.state": "ACTIVE",
    "limits.locked_memory": "unlimited",
    "shm.free_gib": 32.0,
    "disk.tmp.free_gib": 100.0,
}
MULTI_PORT = {"env.NVSHMEM_IBGDA_ENABLE_MULTI_PORT": "1"}
# With those that test_doctor.py gets from NVML, and test_transfer_rules.py's, every rule.
FAULTS = {
    "no-driver": {"driver.state": "absent"},
    "no-gpu": {"gpus.count": 0, "runner.gpus": 0},
    "bad-gpu-selection": {"gpus.error": "9 names no GPU"},
    "lost-gpu": {"lost_gpu.0.error": "GPU 7 (GPU is lost)"},
    "too-few-gpus": {"gpus.count": 7},
    "wrong-gpu": {"gpus.model": "NVIDIA H100 80GB HBM3"},
    "gpu-shared": {"gpu.0.holders": "python (pid 7)"},
    "no-imex-channel": {"gpus.nvlink_domain": "ab.1"},
    "driver-too-old": {"driver.cuda": "12.10"},
    "multi-port-ibgda": MULTI_PORT,
    "multi-port-ibgda-dual-nic": MULTI_PORT | {"rdma.ports_per_card": 2},
    "old-libmlx5": {"libmlx5.version": "1.9"},
    "cross-nic-off": {"env.NCCL_CROSS_NIC": "0"},
    "nccl-too-old-for-deepep": {"engine.nccl": "2.28.9"},
    "no-rdma": {"rdma.active_ports": 0},
    "rdma-not-accessible": {"rdma.accessible": False},
    "rdma-port-initialising": {"port.mlx5_0:1.state": "INIT"},
    "no-ibgda-support": {"kernel.peer_mapping": False},
    "no-peer-memory": {"kernel.peer_memory": False},
    "locked-memory-limit": {"limits.locked_memory": "64 KiB"},
    "no-such-interface": {"network.unmatched": "NCCL_SOCKET_IFNAME=ib0"},
    "peer-to-peer-off": {"env.NCCL_P2P_DISABLE": "1"},
    "infiniband-off": {"env.NCCL_IB_DISABLE": "1"},
    "broken-engine": {"engine.error": "no such file"},
    "no-engine": {"engine.found": False},
    "no-weights": {"model.found": False},
    "shm-full": {"shm.free_gib": 0.0},
    "shm-small": {"shm.free_gib": 0.062},
    "disk-full": {"disk.tmp.free_gib": 0.0},
    "disk-low": {"disk.tmp.free_gib": 1.5},
    "launch-blocking": {"env.CUDA_LAUNCH_BLOCKING": "1"},
}
OWN_RULE = """
[[rule]]
id = "old-kernel"
severity = "error"
when = ["kernel.release < 5.15"]
message = "Linux {kernel.release}"
remedy = "Upgrade."
source = "our wiki"
"""


def host(changes=(), node="a", **more):
    return Snapshot(node=node, facts=HEALTHY | dict(changes), **more)


def found(*snapshots):
    return [(finding.id, finding.severity) for finding in judge(snapshots, RULES)]


def test_healthy_nodes_have_no_finding_though_their_gpus_and_disks_differ():
    other = {"gpu.0.used_gib": 0.7, "disk.tmp.free_gib": 50.0, "env.CUDA_VISIBLE_DEVICES": "0"}
    assert found(host(), host(other, "b")) == []


@pytest.mark.parametrize("rule", FAULTS)
def test_a_fault_breaks_its_rule_and_no_other(rule):
    (finding,) = judge([host(FAULTS[rule])], RULES)
    assert (finding.id, bool(finding.evidence)) == (rule, True)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"libmlx5.version": "1.26"}, "nodes-disagree-on-gin"),
        ({"rdma.active_ports": 7}, "nodes-disagree"),
        ({"env.NCCL_GIN_TYPE": "2"}, "nodes-disagree-on-gin"),
        ({"engine.nccl": "2.31.0"}, "nodes-disagree-on-engine"),
        ({"gpus.nvlink_domain": "ab.1", "env.NCCL_MNNVL_ENABLE": "0"}, "nvlink-domains-differ"),
        ({"driver.version": "580.95.05"}, "nodes-disagree"),
    ],
)
def test_a_disagreement_names_the_odd_node(change, rule):
    finding, *_ = judge([host(), host(node="b"), host(change, "c")], RULES)
    assert (finding.id, finding.node) == (rule, None)
    assert finding.evidence[0].endswith(f"on a, b; {next(iter(change.values()))} on c")


@pytest.mark.parametrize(
    "change", [{"engine.deepep": "1.2.1"}, {"engine.deepep": None}, {"gpus.count": 1}]
)
def test_an_old_libmlx5_concerns_only_deepep_2_on_several_gpus(change):
    assert "old-libmlx5" not in dict(found(host(FAULTS["old-libmlx5"] | change)))


def test_a_fact_that_is_unknown_neither_passes_nor_disagrees():
    blind = host(node="b", unknown={"libmlx5": "no answer in 15 s"})
    del blind.facts["libmlx5.version"]
    assert found(host(), blind) == [("old-libmlx5", "unknown")]


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_multi_port_is_a_warning_even_where_no_nic_can_be_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(rdma, "ROOT", tmp_path)
    snapshot = gather(ProbeRequest(env={"NVSHMEM_IBGDA_ENABLE_MULTI_PORT": "1"}))
    assert {("multi-port-ibgda", "warning"), ("multi-port-ibgda-dual-nic", "unknown")} < {
        *found(snapshot)
    }


def test_two_functions_of_one_card_are_two_ports_and_virtual_ones_are_none(tmp_path, monkeypatch):
    monkeypatch.setattr(rdma, "ROOT", tmp_path)
    for number, address in enumerate(
        ("0000:3b:00.0", "0000:3b:00.1", "0000:3b:00.2", "0000:5e:00.0")
    ):
        nic = f"sys/class/infiniband/mlx5_{number}"
        state = "4: ACTIVE\n" if number else "1: DOWN\n"
        write_tree(tmp_path, {f"{nic}/ports/1/state": state, f"pci/{address}/vendor": ""})
        (tmp_path / nic / "device").symlink_to(tmp_path / "pci" / address)
    write_tree(tmp_path, {"pci/0000:3b:00.2/physfn": ""})
    facts = dict(rdma.ports(ProbeRequest()))
    assert (facts["rdma.ports_per_card"], facts["rdma.active_ports"]) == (2, 3)
    assert facts["port.mlx5_0:1.state"] == "DOWN"


def test_the_library_on_the_launchs_path_is_the_one_that_counts(tmp_path):
    write_tree(tmp_path, {"libmlx5.so": "\0MLX5_1.9\0MLX5_1.17\0"})
    facts = dict(rdma.library(ProbeRequest(env={"LD_LIBRARY_PATH": f"/nowhere:{tmp_path}"})))
    assert facts["libmlx5.version"] == "1.17"


@pytest.mark.parametrize(
    ("wanted", "matches"),
    [
        ("et", 1),
        ("=et", 0),
        ("=ib0,eth0", 1),
        ("^lo", 1),
        ("^lo,eth", 0),
        ("^=eth", 1),
        ("ib", 0),
        ("^ib,", 1),
    ],
)
def test_nccls_interface_patterns(wanted, matches, monkeypatch):
    monkeypatch.setattr(system.socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    facts = dict(
        system.network(ProbeRequest(env={"NCCL_SOCKET_IFNAME": wanted, "GLOO_SOCKET_IFNAME": "lo"}))
    )
    assert (facts["network.unmatched"] is None) == matches


@pytest.mark.parametrize(("blocks", "flags"), [(0, 0), (100, os.ST_RDONLY)], ids=["ramfs", "image"])
def test_a_file_system_with_no_size_or_no_writing_is_not_full(blocks, flags, monkeypatch):
    room = SimpleNamespace(f_blocks=blocks, f_flag=flags, f_bavail=0, f_frsize=4096)
    monkeypatch.setattr(os, "statvfs", lambda path: room)
    assert dict(system.disks(ProbeRequest())) == {}


def test_a_snapshot_with_driver_535_gets_the_command_that_tests_for_its_hang(command, tmp_path):
    save_snapshots(tmp_path / "host.json", [host({"driver.version": "535.129.03"})])
    text = command("doctor", "host.json")
    assert "warning: driver-535-hang" in text
    assert "moe-harness repro EVIDENCE --repeat 100" in text

    (tmp_path / "job.log").write_text("[moe-harness] stalled: no progress for 120 s\n")
    (note,) = json.loads(command("diagnose", "--json", "job.log", code=1))["notes"]
    assert note.startswith("the host may be why (unconfirmed): driver-535-hang")


def test_a_project_adds_rules_and_turns_others_off(command, tmp_path):
    changes = {"kernel.release": "5.4.0-generic", "gpus.count": 7}
    save_snapshots(tmp_path / "host.json", [host(changes)])
    write_tree(
        tmp_path, {"doctor/ours.toml": OWN_RULE + '[[rule]]\nid = "too-few-gpus"\nseverity = "off"'}
    )
    (finding,) = json.loads(command("doctor", "--json", "host.json", code=3))["findings"]
    assert finding["message"] == "Linux 5.4.0-generic"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("kernel.release <", "kernel.relase <", "did you mean kernel.release?"),
        ("{kernel.release}", "{kernel}", "no fact is named kernel"),
        (" < ", " below ", "is not FACT or FACT OP VALUE"),
        ("5.15", "new", "takes a number or a version"),
        ("remedy", "remdy", "did you mean remedy?"),
        ("source =", "affects = ['deep-ep']\nsource =", "deep-ep"),
        ("when =", "unless =", "needs `when` or `differs`"),
    ],
)
def test_a_bad_rule_is_refused_by_name(command, tmp_path, old, new, complaint):
    write_tree(tmp_path, {"doctor/ours.toml": OWN_RULE.replace(old, new)})
    error = command("doctor", code=2)
    assert "ours.toml: old-kernel: " in error
    assert complaint in error


@pytest.mark.parametrize(
    ("text", "complaint"),
    [('{"format": 2}', "format 2"), ('{"nodes": []}', "holds no node"), ("{}", "`nodes`")],
)
def test_a_bad_snapshot_is_refused(command, tmp_path, text, complaint):
    (tmp_path / "host.json").write_text(text)
    assert complaint in command("doctor", ".", code=2)
