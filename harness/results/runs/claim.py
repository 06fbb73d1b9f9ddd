"""One run at a time writes its results to a folder."""

import atexit
import itertools
from contextlib import suppress
from pathlib import Path

from harness.core.errors import InputError
from harness.core.locks import Lock, try_lock_folder

_claims: dict[Path, Lock] = {}  # until this process ends; the command and the plugin both ask


def claim_out_folder(out: Path, is_chosen: bool) -> Path:
    """`out` or, if that is only the default and another run has it, a new folder within it."""
    if _claim(out):
        return out
    if is_chosen:
        raise InputError(
            f"another run is writing its results to {out}; give this one its own --out"
        )
    others = (out / f"run-{number}" for number in itertools.count(2))
    return next(other for other in others if not other.exists() and _claim(other))


def _claim(folder: Path) -> bool:
    # Errors are ignored: the first write reports a bad folder, and some file systems cannot lock.
    with suppress(OSError):
        if (folder := folder.resolve()) not in _claims:
            if not folder.exists():
                folder.mkdir(parents=True, exist_ok=True)
                atexit.register(_remove_if_empty, folder)
            if not (lock := try_lock_folder(folder)):
                return False
            _claims[folder] = lock
    return True


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        if folder in _claims:
            folder.rmdir()
