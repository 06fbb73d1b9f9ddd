"""One run at a time writes its results to a folder."""

import functools
import hashlib
import itertools
import os
import socket
from pathlib import Path

from harness.spec.errors import InputError


def claim_out_folder(out: Path, is_chosen: bool) -> Path:
    """`out` or, if that is only the default and another run has it, a new folder within it."""
    if _claim(out.resolve()):
        return out
    if is_chosen:
        raise InputError(
            f"another run is writing its results to {out}; give this one its own --out"
        )
    others = (out / f"run-{number}" for number in itertools.count(2))
    return next(other for other in others if not other.exists() and _claim(other.resolve()))


@functools.cache
def _claim(folder: Path) -> bool:
    """Until this process ends. An abstract socket, so that a refused run leaves no file behind."""
    with socket.socket(socket.AF_UNIX) as claim:
        try:
            claim.bind(b"\0moe-harness-out-" + hashlib.sha256(os.fsencode(folder)).digest())
        except OSError:
            return False
        claim.detach()
    return True
