import shutil
from pathlib import Path

from harness.core.errors import InfrastructureError

GB = 10**9


def require_space(folder: Path, needed_bytes: int, what: str, variable: str) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if (free := shutil.disk_usage(existing).free) < needed_bytes:
        raise InfrastructureError(
            f"{what} needs {needed_bytes / GB:.1f} GB in {folder}, which has {free / GB:.1f} GB "
            f"free; make room, or point {variable} at a larger disk"
        )
