import subprocess

from harness.runtime.host import gpu_users
from harness.runtime.host.gpu_memory import MemoryLevel
from harness.runtime.host.gpus import Gpu


def test_a_pid_is_believed_only_of_a_process_with_the_device_open(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_users, "CUDA_DEVICE", str(device := tmp_path / "device"))
    with (
        device.open("w") as opened,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=opened) as holder,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger,
    ):
        assert gpu_users.describe_holder(holder.pid).startswith(f"cat (pid {holder.pid}, user")
        assert "outside this container" in gpu_users.describe_holder(stranger.pid)
        assert gpu_users.cuda_users() == [holder.pid]

        monkeypatch.setattr(Gpu, "used_gib", lambda gpu: 0)
        level = MemoryLevel([Gpu(0, "GPU-0", "NVIDIA H200", 140)])
        monkeypatch.setattr(Gpu, "used_gib", lambda gpu: 30)
        monkeypatch.setattr(Gpu, "process_ids", lambda gpu: [holder.pid])
        assert level.wait_for_return(0, print, may_be_shared=True) is None
        monkeypatch.setattr(Gpu, "process_ids", lambda gpu: [stranger.pid])
        assert "30.0 GiB held" in level.wait_for_return(0, print, may_be_shared=True)
