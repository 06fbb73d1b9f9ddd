"""`doctor` on this machine, and through the real NVML bindings on a stand-in for the library."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.runtime.doctor.snapshot import is_listed
from rdma_tree import LINK_LOCAL, add_nic
from support import FAKES

LIBMLX5 = next(Path("/usr/lib").glob("*/libmlx5.so.1"), None)
# Runs a command with the sys/class and dev of the current folder in place of the machine's.
WITH_OWN_DEVICES = """
set -e
for name in null urandom; do touch dev/$name; mount --bind /dev/$name dev/$name; done
mkdir -p dev/shm
mount --rbind dev /dev
mount --bind sys/class /sys/class
exec "$@"
"""


def build_nvml(folder, *options):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library, source = folder / "libnvidia-ml.so.1", FAKES / "nvml/libnvidia-ml.c"
    subprocess.run(["cc", "-shared", "-fPIC", *options, "-o", library, source], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.fixture(scope="session")
def nvml(tmp_path_factory):
    return build_nvml(tmp_path_factory.mktemp("nvml"))


def doctor(project, *args, code=0, **env):
    env = {name: str(value) for name, value in env.items()}
    report = json.loads(project.run("doctor", "--json", *args, code=code, **env).stdout)
    return {finding["id"]: finding for finding in report["findings"]}, report["nodes"][0]


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a driver")
def test_a_machine_with_no_driver_is_told_so_and_is_no_gpu_runner(project):
    assert "this machine has no NVIDIA driver" in project.run("doctor").stdout
    result = project.run("doctor", "--runner=8-gpu-h200", code=3)
    assert "8-gpu-h200 has 8 GPU(s) a node, and this one shows 0" in result.stdout


@pytest.mark.skipif(not (LIBMLX5 and shutil.which("objdump")), reason="needs ibverbs-providers")
def test_the_installed_libmlx5_is_read_as_objdump_reads_it(project):
    table = subprocess.run(["objdump", "-p", LIBMLX5], capture_output=True, text=True).stdout
    newest = max(map(int, re.findall(r"MLX5_1\.(\d+)", table)))
    findings, node = doctor(project, "--runner=cpu")

    assert node["facts"]["libmlx5.version"] == f"1.{newest}"
    assert "old-libmlx5" not in findings  # with no GPU and no DeepEP


def test_healthy_gpus_are_detected_and_give_no_finding(project, nvml):
    findings, node = doctor(project, **nvml, NVML_RACK=9)  # one node of a rack needs no IMEX
    facts = node["facts"]
    assert (facts["runner.name"], facts["driver.cuda"]) == ("1-gpu-h200", "12.8")
    assert (facts["gpu.1.nvlinks_up"], facts["gpu.1.fabric"]) == (18, "ready")
    assert not [f for f in findings.values() if "GPU" in f["message"] or "NVML" in f["source"]]
    assert all(is_listed(name, "steady") or is_listed(name, "local") for name in facts)


def test_each_fault_of_a_gpu_is_found(project, nvml):
    faults = {"USED_GIB": 30, "HOLDER": os.getpid(), "ECC": 2, "SLOW": 0x20, "LINKS_DOWN": 2}
    faults |= {"REMAP_PENDING": 1, "REMAP_FAILED": 1, "FABRIC_WAITS": 1, "MIG": 1, "MODE": 3}
    faults |= {"DRIVER": "535.129.03", "RACK": 9}
    findings, node = doctor(project, code=3, **nvml, **{f"NVML_{k}": v for k, v in faults.items()})

    holder = f"pid {os.getpid()} (outside this container"  # ours of that number has no GPU open
    expected = {
        "gpu-busy": f"GPU 1 has 30.59 GiB in use; holders: {holder}",
        "ecc-errors": "GPU 1 has had 2 uncorrected",
        "slowdown": "GPU 1 is slowed by heat",
        "nvlink-down": "GPU 1 has 2 NVLink(s) down",
        "remap-pending": "GPU 1 has a bad row",
        "remap-failed": "GPU 1 could not replace",
        "fabric-not-ready": "GPU 1 has not joined the NVSwitch fabric: in progress",
        "mig": "GPU 1 is split",
        "compute-mode": "GPU 1 is in exclusive",
        "driver-535-hang": "MSCCL++'s all-reduce hangs",
    }
    assert {id: findings[id]["message"][: len(text)] for id, text in expected.items()} == expected
    assert node["facts"]["gpus.nvlink_domain"] == "00" * 15 + "09.7"


@pytest.mark.parametrize(
    ("fault", "code", "finding"),
    [("NVML_BARE", 0, None), ("NVML_HANG", 0, "probe-hung"), ("NVML_BROKEN", 3, "broken-driver")],
)
def test_what_nvml_cannot_tell_is_unknown(project, nvml, fault, code, finding):
    findings, _ = doctor(
        project, "--timeout=1" if "HANG" in fault else "--here", code=code, **nvml, **{fault: 600}
    )
    assert findings["remap-failed"]["severity"] == findings["ecc-errors"]["severity"] == "unknown"
    assert finding is None or findings[finding]["severity"] != "unknown"


@pytest.mark.parametrize("gone", ["nvmlDeviceGetGpuFabricInfo", "nvmlDeviceGetGpuFabricInfoV"])
def test_the_fabric_is_read_by_whichever_call_the_driver_has(project, tmp_path, gone):
    nvml = build_nvml(tmp_path, f"-D{gone}=absent")
    facts = doctor(project, **nvml, NVML_RACK=9)[1]["facts"]
    assert (facts["gpu.1.fabric"], facts["gpus.nvlink_domain"]) == ("ready", "00" * 15 + "09.7")


def test_a_lost_gpu_is_named_and_the_other_still_judged(project, nvml):
    findings, node = doctor(project, code=3, **nvml, NVML_LOST=1)
    assert findings["lost-gpu"]["message"] == "NVML cannot open GPU 1 (GPU is lost)"
    assert (node["facts"]["driver.state"], node["facts"]["gpu.0.name"]) == ("ok", "NVIDIA H200")


def test_a_selection_of_gpus_that_a_run_would_refuse_is_an_error(project, nvml):
    findings, _ = doctor(project, code=3, CUDA_VISIBLE_DEVICES="0,9", **nvml)
    assert findings["bad-gpu-selection"]["severity"] == "error"


def test_a_saved_snapshot_has_no_secret_and_shows_what_changed(project):
    project.run(
        "doctor", "--runner=cpu", "--save=old.json", NCCL_PLUGIN_TOKEN="hunter2", NCCL_ALGO="Tree"
    )
    assert "hunter2" not in (project.root / "old.json").read_text()
    findings, _ = doctor(project, "old.json", "--here", "--runner=cpu")
    assert "env.NCCL_ALGO = Tree on " in findings["nodes-disagree"]["evidence"][0]


def test_of_the_transfers_variables_only_those_that_rules_need_are_saved(project):
    env = {"MC_HOST_store": "hunter2", "UCX_LOG_FILE": "hunter2", "UCX_TLS": "tcp"}
    project.run("doctor", "--runner=cpu", "--save=host.json", **env)
    saved = (project.root / "host.json").read_text()
    assert ("hunter2" in saved, "env.UCX_TLS" in saved) == (False, True)


@pytest.mark.parametrize(
    ("limits", "affected"), [("1024:1024", ["mooncake", "nixl"]), ("1024:8192", ["nixl"])]
)
def test_a_low_limit_on_files_warns_the_back_ends_that_cannot_raise_it(
    project, nvml, limits, affected
):
    project.prefix = ["prlimit", f"--nofile={limits}"]
    findings = json.loads(project.run("doctor", "--json", **nvml).stdout)["findings"]
    assert [f["affects"] for f in findings if f["id"] == "transfer-open-files"] == [
        ["gpu", backend] for backend in affected
    ]


@pytest.mark.parametrize(
    "wrapper",
    [[], ["setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"], ["unshare", "-Ur"]],
    ids=["as-is", "dropped", "rootless"],
)
def test_cap_ipc_lock_is_seen_when_the_kernel_heeds_it(project, wrapper):
    project.prefix = ["prlimit", "--memlock=0:65536", *wrapper]
    if subprocess.run([*project.prefix, "true"], capture_output=True).returncode:
        pytest.skip(f"may not run {wrapper}")
    lock = "import ctypes; exit(ctypes.CDLL(None).mlock(ctypes.create_string_buffer(8), 8))"
    can_lock = subprocess.run([*project.prefix, sys.executable, "-c", lock]).returncode == 0

    facts = doctor(project, "--runner=cpu")[1]["facts"]
    assert facts["limits.ipc_lock"] == can_lock
    assert (facts["limits.locked_memory"], facts["limits.locked_memory_hard"]) == (
        "0 KiB",
        "64 KiB",
    )


def test_a_container_is_told_what_its_transfers_lack(project, nvml):
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    add_nic(project.root, 0, LINK_LOCAL)
    container = ["unshare", "-Urm", "sh", "-c", WITH_OWN_DEVICES, "sh"]
    project.prefix = ["prlimit", "--memlock=65536", *container]

    findings, _ = doctor(project, **nvml, NCCL_IB_GID_INDEX=3, UCX_TLS="rc")
    assert {"mooncake-gid-index", "ucx-may-need-cuda", "transfer-locked-memory"} <= set(findings)
    assert "transfer-may-need-imex" in doctor(project, **nvml, MC_FORCE_MNNVL=1)[0]
    project.write("dev/nvidia-caps-imex-channels/channel0", "")
    assert "transfer-may-need-imex" not in doctor(project, **nvml, MC_FORCE_MNNVL=1)[0]


def test_a_bad_host_stops_only_the_tests_that_it_affects(box):
    box.register("Variant(), Variant(tp=2)")
    result = box.run("run", code=3, NCCL_SOCKET_IFNAME="nowhere0")

    assert box.outcomes() == {"test_generates[TP1]": "passed", "test_generates[TP2]": "error"}
    assert (box.junit().errors, box.junit().failures, len(box.starts())) == (1, 0, 1)
    assert "bad host: no-such-interface" in result.stdout
    assert "no-such-interface" in doctor(box, box.out / box.attempts()[1]["folder"], code=3)[0]
    box.run("run", "--variant=TP2", "--ignore-host", NCCL_SOCKET_IFNAME="nowhere0")


def test_the_host_explains_a_failure_then_and_later(box, command):
    flags = ["--moe-a2a-backend=deepep", "--once=team"]
    box.register(f"Variant(tp=8, args={flags}, env={{'NVSHMEM_IBGDA_ENABLE_MULTI_PORT': '1'}})")
    now = box.run("run", code=1).stdout
    later = command("diagnose", box.out, code=1)

    assert "host warning multi-port-ibgda" in now
    assert all("the host may be why (likely): multi-port-ibgda" in text for text in (now, later))
