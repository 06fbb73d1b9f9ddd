"""Print what is installed, and which of the modules in the arguments are not, as JSON.

It runs in the engine's Python, which may be older than ours.
"""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import platform
import re
import sys
from pathlib import Path

PACKAGES = re.compile(
    r"sgl.*|torch|triton|transformers|flashinfer.*|deep-.*|nvidia-(nccl|nvshmem|cuda-runtime).*"
    r"|mooncake-.*|nixl.*"
)


def folder_of(package: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    if spec and spec.origin:
        return Path(spec.origin).parent
    return None


def has_module(name: str) -> bool:
    # find_spec raises for a module whose package is missing.
    return bool(importlib.util.find_spec(name.split(".")[0]) and importlib.util.find_spec(name))


def main() -> None:
    versions = {"python": platform.python_version()}
    others: dict[str, str] = {}
    # By folder name: an engine has hundreds of packages, and their metadata is slow to parse.
    for info in (info for entry in sys.path for info in sorted(Path(entry).glob("*.*-info"))):
        name, version = [*info.stem.split("-"), ""][:2]
        name = name.lower().replace("_", "-")
        if PACKAGES.fullmatch(name):
            versions.setdefault(name, importlib.metadata.PathDistribution(info).version)
        else:
            others.setdefault(name, version)
    # SGLang's wheel of DeepEP has a version number of its own.
    if folder := folder_of("deep_ep"):
        source = (folder / "__init__.py").read_text(errors="replace")
        if own := re.search(r"^__version__ = .([\d.]+)", source, re.MULTILINE):
            versions.setdefault("deep-ep", own[1])
    kernels = folder_of("sgl_kernel")
    has_flashmla = "sgl-flash-mla" in versions or bool(kernels and any(kernels.glob("flashmla_*")))
    sglang = folder_of("sglang")
    where = str(sglang.absolute()) if sglang else None
    missing = [name for name in sys.argv[1:] if not has_module(name)]
    facts = {"versions": versions, "sglang": where, "flashmla": has_flashmla, "missing": missing}
    print(json.dumps({**facts, "others": others}))


if __name__ == "__main__":
    main()
