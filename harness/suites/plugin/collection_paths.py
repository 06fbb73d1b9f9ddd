"""What pytest's arguments say about the files to collect. Every pytest run imports this."""

import argparse
import os
import re
from pathlib import Path

import pytest

from harness.core.paths import shipped

LAUNCH_ID = re.compile(r"(?P<path>[^:]+\.py)\[(?P<variant>[^\]]+)\]")


def paths_to_collect(option: argparse.Namespace, root: Path) -> list[str]:
    """Empty when the choice is pytest's own."""
    if option.file_or_dir or not (option.moe_registered_only or option.moe_suite):
        # pytest knows no launch ids, so it collects their files and they are filtered later.
        return list(dict.fromkeys(map(without_variant, option.file_or_dir)))

    from harness.core.registration import SMOKE_SUITE

    registered, folders = root / "registered", []
    if registered.is_dir():
        folders.append(registered)
    if option.moe_suite == SMOKE_SUITE and not (registered / SMOKE_SUITE).is_dir():
        folders.append(shipped("registered") / SMOKE_SUITE)
    if not folders and Path("registered").is_dir():
        raise pytest.UsageError(f"pytest takes {root} for the root; put an empty pytest.ini here")
    if not folders:
        raise pytest.UsageError(f"there is no {registered}; name a path, or try --suite smoke")
    return [str(folder) for folder in folders]


def covers_folder(config: pytest.Config, folder: Path) -> bool:
    """Whether an argument names this folder, something in it, or a folder above it."""
    here = config.invocation_params.dir
    paths = (Path(os.path.normpath(here / arg)) for arg in config.args)
    return folder.is_dir() and any(p.is_relative_to(folder) or p in folder.parents for p in paths)


def without_variant(arg: str) -> str:
    match = LAUNCH_ID.fullmatch(arg)
    return match["path"] if match else arg
