"""The release that an SGLang checkout leads to. git cannot tell: main carries no release tags."""

import re
from pathlib import Path

from packaging.version import Version

from harness.core.files import read_text

# The first release with each pin of sglang-kernel, from the wheels' metadata.
_RELEASE_BY_KERNEL = {
    "0.4.2": "0.5.12",
    "0.4.3": "0.5.13",
    "0.4.4": "0.5.14",
    "0.4.5": "0.5.16",
    "0.4.6": "0.5.18",
    "0.4.7": "0.5.20",
    "0.4.9": "0.5.22",
    "0.4.12": "1.0.1",
}


def release_of_checkout(root: Path) -> Version | None:
    file = root / "python/pyproject.toml"
    if not file.is_file():
        return None
    if not (pin := re.search(r'"sglang-kernel==(\d+(\.\d+)*)', read_text(file))):
        return None
    later = (v for k, v in _RELEASE_BY_KERNEL.items() if Version(k) >= Version(pin[1]))
    return next(map(Version, later), None)
