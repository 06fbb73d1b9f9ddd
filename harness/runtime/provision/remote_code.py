"""Whether the engine's transformers can load a model's own code from the model's folder."""

import re
from pathlib import Path

from harness.runtime.provision.checkpoint import relative_imports

# These follow a module's link into the cache's blobs/, and seek its relative imports there.
_FAULTY_RELEASES = re.compile(r"5\.1[012]\.")


def fails_from_folder(folder: Path, transformers_version: str) -> bool:
    if not _FAULTY_RELEASES.match(transformers_version):
        return False
    return any(file.is_symlink() and relative_imports(file) for file in folder.glob("*.py"))
