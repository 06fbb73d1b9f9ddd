"""Refuse a solo server in which a patch had no effect, since its figures would be wrong."""

from pathlib import Path

from harness.core.errors import InputError
from harness.runtime.provision.solo_rank.settings import REPORT_PREFIX, Settings


def check_patches_took_hold(settings: Settings, log: Path) -> None:
    text = log.read_text(errors="replace")
    if unused := [patch for patch in settings.patches if REPORT_PREFIX + patch not in text]:
        raise InputError(
            f"solo mode cannot mirror this release, which never used the patch of: "
            f"{', '.join(unused)}"
        )
