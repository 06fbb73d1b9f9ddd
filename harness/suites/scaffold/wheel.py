"""This copy of the harness as a wheel. No package index has it, so a repository must carry it."""

import base64
import csv
import hashlib
import io
import zipfile
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

from harness.core.files import read_toml
from harness.core.paths import shipped

WHEEL_PATTERN = "moe_harness-*.whl"

_METADATA_FILES = ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE")


def build_wheel() -> tuple[str, bytes]:
    """Its name and its content, which is the same each time. It needs no build tool or network."""
    installed = distribution("moe-harness")
    stem = f"moe_harness-{installed.version}"
    members = {name: path.read_bytes() for name, path in sorted(_package_files())}
    for name in _METADATA_FILES:
        if text := installed.read_text(name):
            members[f"{stem}.dist-info/{name}"] = text.encode()
    record = f"{stem}.dist-info/RECORD"
    members[record] = _record_of(members, record)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)  # with a fixed date
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", packed.getvalue()


def _package_files() -> Iterator[tuple[str, Path]]:
    package = Path(__file__).parents[2]
    sources = {package: package.name}
    if (checkout := shipped("")) == package.parent:
        settings = read_toml(checkout / "pyproject.toml")["tool"]["hatch"]["build"]["targets"]
        wheel = settings["wheel"]
        for own in {*wheel["only-include"], *wheel["force-include"]} - {package.name}:
            sources[checkout / own] = f"{package.name}/shipped/{own}"
    for source, target in sources.items():
        for path in (source, *source.rglob("*")):
            name = Path(target, path.relative_to(source))
            if path.is_file() and "__pycache__" not in name.parts and not name.name.startswith("."):
                yield str(name), path


def _record_of(members: dict[str, bytes], own_name: str) -> bytes:
    rows = csv.writer(text := io.StringIO(), lineterminator="\n")
    for name, content in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
        rows.writerow([name, f"sha256={digest.decode()}", len(content)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()
