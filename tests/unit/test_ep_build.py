"""NVRTC compiles the kernels, with no GPU and no CUDA toolkit."""

import re
import shutil

import pytest

from harness.ep.job import EpShape
from harness.ep.ranks import build

SOURCE = "".join(path.read_text() for path in build.SOURCES.glob("*.cu"))
KERNELS = re.findall(r"__global__ void (?:__launch_bounds__.*\s+)?(\w+)", SOURCE)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MOE_HARNESS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("arch", ["sm_90", "sm_100", "sm_103"])
def test_every_kernel_compiles(arch):
    cubin = build.cubin_for(arch, EpShape())
    assert len(KERNELS) == SOURCE.count("__global__") > 0
    assert [name for name in KERNELS if f".text.{name}\0".encode() not in cubin] == []
    assert f"-arch {arch} ".encode() in cubin


@pytest.mark.parametrize("shape", [EpShape(1, 128, 1, 1), EpShape(16384, 32768, 4096, 16)])
def test_the_extreme_shapes_compile(shape):
    assert build.cubin_for("sm_90", shape).startswith(b"\x7fELF")


def test_the_cache_serves_until_a_source_changes(cache, tmp_path, monkeypatch):
    sources = shutil.copytree(build.SOURCES, tmp_path / "csrc")
    monkeypatch.setattr(build, "SOURCES", sources)
    cubin = build.cubin_for("sm_90", EpShape())
    with (sources / "common.cuh").open("a") as header:
        with monkeypatch.context() as patch:
            patch.setattr(build, "Program", None)
            assert build.cubin_for("sm_90", EpShape(tokens=7)) == cubin
        header.write("broken")
    with pytest.raises(Exception, match="broken"):
        build.cubin_for("sm_90", EpShape())


def test_a_cache_that_cannot_be_written_is_no_error(cache):
    cache.touch()
    assert build.cubin_for("sm_90", EpShape()).startswith(b"\x7fELF")
