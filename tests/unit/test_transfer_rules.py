"""What `doctor` foresees of a KV transfer, on a sysfs tree laid out as Linux documents it."""

import json
import os
import shutil
import subprocess

import pytest

from harness.core.errors import InfrastructureError
from harness.core.runner import Runner
from harness.runtime.doctor.admission import Admission
from harness.runtime.doctor.judge import judge
from harness.runtime.doctor.probes import rdma, transfer, ucx
from harness.runtime.doctor.probes.request import ProbeRequest
from harness.runtime.doctor.rule import load_rules
from harness.runtime.doctor.snapshot import Snapshot, read_snapshots, save_snapshots
from rdma_tree import LINK_LOCAL, ROUTED, add_nic
from support import REPO

RULES = load_rules(REPO)
HEALTHY = {
    "gpus.count": 4,
    "gpus.is_grace_rack": False,
    "runner.nodes": 2,
    "engine.nixl": "1.3.0",
    "kernel.imex_accessible": False,
    "limits.locked_memory": "unlimited",
    "limits.ipc_lock": False,
    "transfer.mooncake.open_files": 65535,
    "transfer.nixl.open_files": 65535,
}
RACK = {"gpus.is_grace_rack": True}
LITTLE_LOCKED = {"limits.locked_memory": "8192 KiB"}
MNNVL = {"MC_FORCE_MNNVL": "true"}
# As a pod sees a NIC that it shares with the host: the host's own entries read as zeros.
POD = {index + 4: gid for index, gid in ROUTED.items()}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(rdma, "ROOT", tmp_path)
    for name in os.environ:
        if name.startswith(("MC_", "MOONCAKE_", "UCX_", "NCCL_", "SGLANG_")):
            monkeypatch.delenv(name)
    return tmp_path


def host(env=(), facts=()):
    probed = transfer.probe(ProbeRequest(env=dict(env)))
    known = {name: value for name, value in probed if value is not None}
    return Snapshot(node="a", facts=known | HEALTHY | dict(facts))


def found(backend, env=(), facts=()):
    snapshot = host(env, facts).taken_for(["gpu", backend])
    return {finding.id: finding.severity for finding in judge([snapshot], RULES)}


def admit(snapshot, traits, folder):
    admission = Admission(RULES, Runner(name="box", gpus=4, gpu_name="NVIDIA H200"), traits)
    return admission.check([snapshot], folder, say=lambda line: None)


@pytest.mark.parametrize(
    ("env", "facts", "expected"),
    [
        (MNNVL, RACK, {"transfer-without-imex": "error"}),
        ({"MC_FORCE_MNNVL": "0"}, RACK, {"transfer-without-imex": "error"}),
        (MNNVL, {}, {"transfer-may-need-imex": "warning"}),
        ({"MC_TE_FILTERS": "absent"}, RACK, {"transfer-without-nic-or-imex": "warning"}),
        (MNNVL, RACK | {"kernel.imex_accessible": True}, {}),
        (MNNVL | {"MC_USE_NVLINK_IPC": "1"}, RACK, {}),
        (MNNVL | {"MC_INTRANODE_NVLINK": "1"}, RACK, {}),
        (MNNVL | {"MC_FORCE_TCP": "1"}, RACK, {}),
        (MNNVL | {"SGLANG_MOONCAKE_TRANSFER_ENGINE": "tent"}, RACK, {}),
        ({"SGLANG_MOONCAKE_CUSTOM_MEM_POOL": "true"}, RACK, {}),
    ],
)
def test_only_fabric_memory_needs_an_imex_channel(root, env, facts, expected):
    add_nic(root, 0, ROUTED)
    assert found("mooncake", env, facts | {"runner.nodes": 1}) == expected
    assert found("nixl", env, facts) == {}


@pytest.mark.parametrize(
    "tls",
    [
        *("all", "^all", "rc,cuda", "cuda_copy,tcp", "rc,\\cuda_copy", "rc,cuda:aux"),
        *("^cuda_ipc", "^gdr_copy,tcp", "^cuda:aux", "^\\cuda"),
    ],
)
def test_a_ucx_tls_that_keeps_cuda_passes(root, tls):
    assert found("nixl", {"UCX_TLS": tls}) == {}


@pytest.mark.parametrize(
    "tls",
    [
        *("rc,tcp", "rc,cuda_ipc,gdr_copy", "rc,\\cuda", "rc, cuda", "rc,CUDA", "rc,all"),
        *("^cuda", "^tcp,cuda_copy", "^\\cuda_copy"),
    ],
)
def test_a_ucx_tls_without_cuda_stops_nixl_on_a_gpu(root, tls):
    env = {"UCX_TLS": tls}
    assert found("nixl", env) == {"ucx-without-cuda": "error"}
    assert found("nixl", env, {"engine.nixl": "0.9.0"}) == {"ucx-may-need-cuda": "warning"}
    assert found("nixl", env, {"gpus.count": 0}) == {}
    assert found("nixl", env | {"SGLANG_DISAGGREGATION_NIXL_BACKEND": "LIBFABRIC"}) == {}
    assert found("mooncake", env) == {}


@pytest.mark.skipif(not shutil.which("ucx_info"), reason="needs ucx-utils")
@pytest.mark.parametrize(
    "tls",
    [
        *("all", "^all", "self,all", "self,posix", "self, posix", "self,POSIX", "self,^posix"),
        *("self,mm", "self,\\mm", "self,\\posix", "self,posix:aux", "self,mm:aux"),
        *("^posix", "^mm", "^sysv", "^\\posix", "^\\mm", "^tcp, posix"),
    ],
)
def test_ucx_reads_a_list_of_transports_as_we_do(tls):
    """posix and its alias stand in for cuda_copy and its alias, which need a GPU."""
    env = os.environ | {"UCX_TLS": tls, "UCX_NET_DEVICES": "lo"}
    command = ["ucx_info", "-p", "-u", "t"]
    context = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60).stdout
    assert "self/memory" in context
    assert ucx.has_transport(tls, "posix", ["mm"]) == ("posix/memory" in context)


@pytest.mark.parametrize(
    ("backend", "env", "facts", "warns"),
    [
        ("mooncake", {}, {}, True),
        ("nixl", {"UCX_TLS": "rc,cuda"}, {}, True),
        ("mooncake", {}, {"limits.ipc_lock": True}, False),
        ("mooncake", {}, {"limits.locked_memory": "16777216 KiB"}, False),
        ("mooncake", {"MC_FORCE_TCP": "1"}, {}, False),
        ("mooncake", {"MC_INTRANODE_NVLINK": "1"}, {}, False),
        ("mooncake", MNNVL, {"kernel.imex_accessible": True}, False),
        ("nixl", {"UCX_TLS": "tcp,cuda"}, {}, False),
        ("nixl", {"UCX_TLS": "^ib"}, {}, False),
        ("nixl", {"UCX_NET_DEVICES": "eth0"}, {}, False),
    ],
)
def test_only_rdma_needs_locked_memory(root, backend, env, facts, warns):
    add_nic(root, 0, ROUTED)
    expected = {"transfer-locked-memory": "warning"} if warns else {}
    assert found(backend, env, LITTLE_LOCKED | facts) == expected


def test_cap_ipc_lock_lifts_the_limit_for_nccl_too():
    facts = LITTLE_LOCKED | {"rdma.active_ports": 1, "limits.ipc_lock": True}
    assert judge([Snapshot(node="a", facts=facts)], RULES) == []


@pytest.mark.parametrize(
    ("soft", "hard", "of_mooncake", "of_nixl"),
    [(1024, 524288, 524288, 65535), (1024, 65534, 65534, 1024), (99999, 99999, 99999, 99999)],
)
def test_sglang_raises_the_limit_on_files_only_if_it_can_reach_its_target(
    root, monkeypatch, soft, hard, of_mooncake, of_nixl
):
    monkeypatch.setattr(transfer.resource, "getrlimit", lambda kind: (soft, hard))
    facts = dict(transfer.probe(ProbeRequest()))
    assert facts["transfer.mooncake.open_files"] == of_mooncake
    assert facts["transfer.nixl.open_files"] == of_nixl


@pytest.mark.parametrize(
    ("backend", "env", "expected"),
    [
        ("mooncake", {}, {}),
        ("mooncake", {"MC_GID_INDEX": "3"}, {"mooncake-gid-index": "error"}),
        ("mooncake", {"MC_GID_INDEX": "200"}, {"mooncake-gid-index": "error"}),
        ("mooncake", {"MC_GID_INDEX": "auto"}, {"mooncake-gid-index": "error"}),
        ("mooncake", {"NCCL_IB_GID_INDEX": "3"}, {"mooncake-gid-index": "error"}),
        ("mooncake", {"NCCL_IB_GID_INDEX": "3", "MC_GID_INDEX": "7"}, {}),
        ("mooncake", {"NCCL_IB_GID_INDEX": "3", "MC_GID_INDEX": "-1"}, {}),
        ("mooncake", {"MC_GID_INDEX": "3", "MC_FORCE_TCP": "1"}, {}),
        ("mooncake", {"MC_GID_INDEX": "3", "MOONCAKE_PROTOCOL": "tcp"}, {}),
        ("mooncake", {"MC_GID_INDEX": "5"}, {"roce-link-local": "info"}),
        ("mooncake", {"UCX_IB_GID_INDEX": "3"}, {}),
        ("nixl", {"UCX_IB_GID_INDEX": "3"}, {"ucx-gid-index": "warning"}),
        ("nixl", {"UCX_IB_GID_INDEX": "3", "UCX_NET_DEVICES": "^mlx5_0"}, {}),
        ("nixl", {"UCX_IB_GID_INDEX": "7"}, {}),
        ("nixl", {"UCX_IB_GID_INDEX": "auto", "NCCL_IB_GID_INDEX": "3"}, {}),
    ],
)
def test_a_gid_index_must_name_an_entry_that_the_pod_can_see(root, backend, env, expected):
    add_nic(root, 0, POD)
    assert found(backend, env) == expected


@pytest.mark.parametrize("backend", ["mooncake", "nixl"])
def test_a_table_of_zeros_is_never_an_error(root, backend):
    add_nic(root, 0, {})
    indexes = {"MC_GID_INDEX": "3", "UCX_IB_GID_INDEX": "3"}
    assert found(backend) == found(backend, indexes) == {"roce-without-gid": "warning"}


def test_ports_that_are_down_closed_or_infiniband_need_no_gid(root):
    add_nic(root, 0, {}, state="1: DOWN")
    add_nic(root, 1, {}, can_open=False)
    add_nic(root, 2, {0: LINK_LOCAL[0]}, link_layer="InfiniBand")
    assert found("mooncake", {"NCCL_IB_GID_INDEX": "3"}) == found("nixl") == {}


def test_a_spare_port_matters_only_if_it_is_the_one_chosen(root):
    add_nic(root, 0, ROUTED)
    add_nic(root, 1, LINK_LOCAL)
    env = {"MC_GID_INDEX": "3", "UCX_IB_GID_INDEX": "3"}
    assert found("mooncake", env) == found("nixl", env) == {"roce-port-skipped": "info"}
    assert admit(host(env), ["gpu", "mooncake"], root) == []

    env |= {"MC_TE_FILTERS": "mlx5_1", "UCX_NET_DEVICES": "mlx5_1:1"}
    assert found("mooncake", env) == {"mooncake-gid-index": "error"}
    assert found("nixl", env) == {"ucx-gid-index": "warning"}


@pytest.fixture
def bad_env(root):
    add_nic(root, 0, POD)
    return {"UCX_TLS": "rc", "NCCL_IB_GID_INDEX": "3"}


def test_a_bad_host_stops_only_the_launches_that_it_would_spoil(root, bad_env):
    facts = LITTLE_LOCKED | {"transfer.mooncake.open_files": 256, "transfer.nixl.open_files": 256}
    over_tcp = bad_env | {"MC_FORCE_TCP": "1"}
    assert admit(host(bad_env, facts), ["gpu", "real", "multi-rank", "multi-node"], root) == []
    assert admit(host(over_tcp, facts), ["multi-rank", "multi-node", "mooncake"], root) == []
    with pytest.raises(InfrastructureError, match="bad host: mooncake-gid-index: NCCL_IB_GID"):
        admit(host(bad_env, facts), ["gpu", "mooncake"], root)
    with pytest.raises(InfrastructureError, match="bad host: ucx-without-cuda: UCX_TLS=rc "):
        admit(host(bad_env, facts), ["gpu", "nixl"], root)


def test_with_no_launch_doctor_warns_and_says_of_which_launches(root, bad_env, command):
    save_snapshots(root / "host.json", [host(bad_env, LITTLE_LOCKED)])
    text = command("doctor", "host.json")
    assert "0 error(s), 3 warning(s)" in text
    assert "transfer.mooncake.gid_indexes = mlx5_0:1 has 4, 5, 6, 7" in text
    assert all(f"affects {to};" in text for to in ("gpu + nixl", "mooncake", "mooncake, or nixl"))


@pytest.mark.parametrize(
    ("traits", "causes"),
    [(["gpu", "nixl"], ["ucx-without-cuda"]), (["mooncake"], ["mooncake-gid-index"]), ([], [])],
)
def test_a_failed_transfer_gets_the_notes_of_its_own_back_end(
    root, bad_env, command, traits, causes
):
    save_snapshots(root / "host.json", [host(bad_env).taken_for(traits)])
    (root / "job.log").write_text("RuntimeError: Failed to get kvcache from prefill instance\n")
    diagnosis = json.loads(command("diagnose", "--json", "job.log", code=1))
    assert diagnosis["category"] == "kv-transfer"
    assert [note.split(": ")[1] for note in diagnosis["notes"] if "the host" in note] == causes


def test_nodes_may_differ_in_how_they_would_transfer(root):
    add_nic(root, 0, ROUTED)
    other = host({"UCX_NET_DEVICES": "eth0", "MC_GID_INDEX": "3"}, {"limits.ipc_lock": True})
    assert judge([host(), other], RULES) == []


def test_a_snapshot_of_the_first_release_breaks_no_rule_about_transfers():
    (old,) = read_snapshots(next((REPO / "tests/data/format-1").rglob("host.json")))
    old.facts |= {"gpus.count": 4, "rdma.active_ports": 4, "gpus.nvlink_domain": "ab.1"}
    findings = judge([old.taken_for(["gpu", "mooncake", "nixl"])], RULES)
    assert [f.id for f in findings if "transfer." in "".join(f.evidence)] == []
    assert "locked-memory-limit" in [f.id for f in findings]
