"""A self-test's folder as one file, to attach to a bug report."""

import io
import tarfile
import time
from pathlib import Path

from harness.core.outputs import write_output


def write_archive(folder: Path, path: Path) -> None:
    """Packs the text files, which were filtered for secrets when they were written."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for file in sorted(filter(_is_filtered, folder.rglob("*"))):
            data = file.read_bytes()
            entry = tarfile.TarInfo(f"selftest/{file.relative_to(folder)}")
            entry.size, entry.mtime = len(data), time.time()
            archive.addfile(entry, io.BytesIO(data))
    write_output(path, packed.getvalue())


def _is_filtered(file: Path) -> bool:
    """Bytecode and the dumps of other programs were not filtered."""
    kinds = (".log", ".json", ".xml", ".csv", ".sh", ".py", ".stacks", ".txt")
    return file.suffix in kinds and file.is_file() and not file.is_symlink()
