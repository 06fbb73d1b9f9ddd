"""Real SGLang for a machine with no GPU, in a virtual environment that pip alone fills."""

import os
import shutil
import sys
from pathlib import Path

import requests

from harness.core.progress import ProgressFn
from harness.runtime.provision.cache import Build, build_once, cached_path
from harness.runtime.provision.disk import GB, require_space

SHIM = Path(__file__).with_name("cpu_shim")
REQUIREMENTS = Path(__file__).with_name("cpu_requirements.txt")
# pip prefers this release's +cpu build wherever an index offers it. PyPI has only the CUDA build.
TORCH = "torch==2.13.0"
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
NEEDED_BYTES = 4 * GB


def cpu_engine_folder() -> Path:
    interpreter = os.path.realpath(sys.executable)
    return cached_path("cpu-engine", interpreter, TORCH, REQUIREMENTS.read_text())


def install_cpu_engine(say: ProgressFn) -> None:
    build_once(cpu_engine_folder(), _install, say)


def with_shim(search_path: str) -> str:
    """The PYTHONPATH for an engine on the CPU, given the one that it would have had."""
    return os.pathsep.join(filter(None, [str(SHIM), search_path]))


def _install(build: Build) -> None:
    folder = build.folder
    require_space(folder, NEEDED_BYTES, "SGLang for the CPU", "MOE_HARNESS_CACHE")
    build.say(f"installing SGLang for the CPU, once, into {folder}")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    # Most of what is installed is never imported, so bytecode is left to the first start.
    pip = [folder / "bin/python", "-m", "pip", "install", "--no-compile", "--progress-bar=off"]
    build.run("step 1 of 3: virtual environment", [sys.executable, "-m", "venv", folder], env)
    build.run("step 2 of 3: PyTorch", [*pip, TORCH, *_torch_index_options()], env)
    build.run("step 3 of 3: SGLang", [*pip, "--no-deps", "-r", REQUIREMENTS], env)
    # SGLang imports Triton, but compiles nothing here: its GPU tool chains are half a gigabyte.
    for part in ("bin", "lib"):
        for tools in folder.glob(f"lib/*/site-packages/triton/backends/*/{part}"):
            shutil.rmtree(tools)


def _torch_index_options() -> list[str]:
    own_sources = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX")
    if any(map(os.environ.get, own_sources)):
        return []
    try:
        requests.head(f"{TORCH_CPU_INDEX}/torch/", timeout=5).raise_for_status()
    except requests.RequestException:
        return []
    return ["--extra-index-url", TORCH_CPU_INDEX]
