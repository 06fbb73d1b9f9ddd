import os
from collections.abc import Mapping
from pathlib import Path

from harness.core.architecture import shipped_config_file
from harness.core.files import read_json
from harness.core.model import TINY_MOE
from harness.core.progress import ProgressFn
from harness.runtime.provision import toy_tokenizer
from harness.runtime.provision.cache import Build, build_once, cached_path

_SCRIPT = Path(__file__).with_name("helpers") / "make_tiny_moe.py"


def tiny_moe_folder(python: Path) -> Path:
    # One per engine: the reference output belongs to its torch and transformers.
    sources = (_SCRIPT, _config_file(), Path(toy_tokenizer.__file__))
    return cached_path("tiny-moe", str(python), *(path.read_text() for path in sources))


def make_tiny_moe(python: Path, env: Mapping[str, str], say: ProgressFn) -> Path:
    def make(build: Build) -> None:
        toy_tokenizer.write_toy_tokenizer(build.folder, read_json(_config_file())["vocab_size"])
        argv = [python, _SCRIPT, _config_file(), build.folder]
        build.run("making the tiny MoE", argv, {**os.environ, **env})

    return build_once(tiny_moe_folder(python), make, say)


def _config_file() -> Path:
    path = shipped_config_file(TINY_MOE)
    assert path
    return path
