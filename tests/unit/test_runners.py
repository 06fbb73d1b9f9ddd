import pytest

from harness.core.errors import InputError
from harness.core.runner import load_runners, runner_named
from harness.runtime.host.detect import detect_runner
from harness.runtime.host.gpus import Gpu, select_gpus

PROFILE = 'start_timeout_s = 7\n[models]\n"a/b" = "/weights/b"\n'


def gpus(count, name="NVIDIA H200"):
    return [Gpu(index, f"GPU-{index}f{index}", name, 140) for index in range(count)]


def load(root, content, name="8-gpu-h200.toml"):
    (root / "runners").mkdir(exist_ok=True)
    (root / "runners" / name).write_bytes(content)
    return load_runners(root)


@pytest.mark.parametrize(
    ("machine", "name"),
    [
        ([], "cpu"),
        (gpus(8), "8-gpu-h200"),
        (gpus(4), "1-gpu-h200"),
        (gpus(8, "NVIDIA B200"), "8-gpu-b200"),
        (gpus(4, "NVIDIA GB300"), "4-gpu-gb300"),
        (gpus(8, "NVIDIA H100 80GB HBM3"), "8-gpu-h100"),
        (gpus(1, "NVIDIA H100 80GB HBM3"), "1-gpu-h100"),
        (gpus(4, "NVIDIA GB200"), "4-gpu-gb200"),
        (gpus(2, "NVIDIA A100-SXM4-80GB"), "2-gpu-a100-sxm4-80gb"),
    ],
)
def test_detection(machine, name, tmp_path):
    assert detect_runner([gpu.name for gpu in machine], load_runners(tmp_path)).name == name


@pytest.mark.parametrize(
    ("selection", "indices"),
    [("3,1", [3, 1]), (" 0, 2,", [0, 2]), ("GPU-2f", [2]), ("1,-1,2", [1]), ("-1", [])],
)
def test_cuda_visible_devices(selection, indices):
    assert [gpu.index for gpu in select_gpus(gpus(4), selection)] == indices


@pytest.mark.parametrize("selection", ["4", "0,0", "GPU-", "MIG-1"])
def test_cuda_visible_devices_must_name_real_gpus(selection):
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES"):
        select_gpus(gpus(4), selection)


@pytest.mark.parametrize(
    "content",
    [
        PROFILE.encode(),
        PROFILE.encode("utf-8-sig"),
        PROFILE.encode("utf-16"),
        PROFILE.replace("\n", "\r\n").encode(),
    ],
)
def test_a_project_overrides_a_shipped_profile_key_by_key(content, tmp_path):
    runner = load(tmp_path, content)["8-gpu-h200"]
    assert (runner.gpus, runner.start_timeout_s, runner.models) == (8, 7, {"a/b": "/weights/b"})


@pytest.mark.parametrize("name", ["✓", "日本", "é"])
def test_short_utf8_is_never_taken_for_another_encoding(name, tmp_path):
    runners = load(tmp_path, f"gpus=1\ngpu_name='{name}'".encode(), "ours.toml")
    assert runners["ours"].gpu_name == name


def test_a_project_profile_wins_a_tie(tmp_path):
    runners = load(tmp_path, b'gpus = 8\ngpu_name = "NVIDIA H200"', "ours.toml")
    assert detect_runner([gpu.name for gpu in gpus(8)], runners).name == "ours"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"gpus = 1\ngpu_nam = 'x'", "unknown field `gpu_nam`; did you mean gpu_name"),
        (b"gpus = 'two'", "Expected `int`, got `str` - at `gpus`"),
        (b"gpus = 2", "needs gpu_name"),
        (b"gpus = 0\nformat = 2", "format"),
        (b"gpus = 0\nargs = ['oops']", "not a flag"),
        (b"gpus = ", "not valid TOML"),
        (b"\xff\x00\x01", "not UTF-8"),
        (b"#" * (2 << 20), "larger than the limit of 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_profile_names_the_file_and_the_cause(content, cause, tmp_path):
    with pytest.raises(InputError, match=f"mine.toml: .*{cause}"):
        load(tmp_path, content, "mine.toml")


def test_a_misspelt_runner_gets_a_suggestion(tmp_path):
    with pytest.raises(InputError, match="did you mean 8-gpu-b200"):
        runner_named("8-GPU-B200", load_runners(tmp_path))
