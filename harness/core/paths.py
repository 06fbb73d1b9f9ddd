"""Where things are. The ranks import this, so it uses only the standard library."""

import os
from pathlib import Path

_MARKS = ("pytest.ini", "registered")
# These names are too common to mark a project from one of its subfolders.
_OWN_FOLDERS = ("runners", "signatures", "doctor")


def project_root() -> Path:
    here = Path.cwd()
    if any((here / name).is_dir() for name in _OWN_FOLDERS):
        return here
    marked = (f for f in (here, *here.parents) if any((f / mark).exists() for mark in _MARKS))
    return next(marked, here)


def as_typed(model: str) -> str:
    """Make a model's path absolute if needed, since a relative one is read from the root."""
    if Path(model).exists() and project_root() != Path.cwd():
        return str(Path(model).absolute())
    return model


def shipped(relative: str) -> Path:
    """A path that the wheel holds inside the package, and a checkout beside it."""
    package = Path(__file__).parent.parent
    if (package / "shipped").is_dir():
        return package / "shipped" / relative
    return package.parent / relative


def cache_folder() -> Path:
    if chosen := os.environ.get("MOE_HARNESS_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "moe-harness"


def default_lease_folder() -> Path:
    # Not TMPDIR: CI jobs each have their own, and leases work only in a folder that all share.
    return Path(os.environ.get("MOE_HARNESS_LEASE_DIR") or "/tmp/moe-harness-leases")
