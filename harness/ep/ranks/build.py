"""Compile csrc/ with NVRTC, once for each architecture and shape."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from cuda.bindings import nvrtc
from cuda.core import Program, ProgramOptions

from harness.core.paths import cache_folder, shipped
from harness.ep.job import EpShape

SOURCES = shipped("csrc")


def kernel_names() -> list[str]:
    text = "".join(path.read_text() for path in SOURCES.glob("*.cu"))
    return re.findall(r"__global__ void (?:__launch_bounds__.*\s+)?(\w+)", text)


def whole_source(shape: EpShape) -> str:
    macros = {"HIDDEN": shape.hidden, "EXPERTS": shape.experts, "TOPK": shape.topk}
    lines = [f"#define {name} {value}" for name, value in macros.items()]
    return "\n".join(
        [*lines, *(f"#include <{path.name}>" for path in sorted(SOURCES.glob("*.cu")))]
    )


def cubin_for(arch: str, shape: EpShape) -> bytes:
    source = whole_source(shape)
    parts = [source, nvrtc.nvrtcVersion(), *map(Path.read_bytes, sorted(SOURCES.iterdir()))]
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    path = cache_folder() / "ep-kernels" / f"{arch}-{digest}.cubin"
    with suppress(OSError):
        return path.read_bytes()
    options = ProgramOptions(arch=arch, std="c++17", include_path=str(SOURCES))
    cubin = bytes(Program(source, "c++", options).compile("cubin").code)
    with suppress(OSError):  # a read-only cache costs a second, and no more
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.uname().nodename}.{os.getpid()}")
        draft.write_bytes(cubin)
        draft.replace(path)
    return cubin
