"""Read the files that people write, and our own records."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from harness.core.errors import InputError, suggest

MAX_SETTINGS_MIB = 1
MAX_RECORD_MIB = 256

Shape = TypeVar("Shape", bound=msgspec.Struct)


def in_any_case(path: Path) -> Path:
    """The file of that name however it is capitalised, or else `path` itself."""
    if path.exists():
        return path
    namesakes = (p for p in sorted(path.parent.glob("*")) if p.name.lower() == path.name.lower())
    return next(namesakes, path)


def check_size(source: Path | str, size_bytes: int, limit_mib: int) -> None:
    if size_bytes > limit_mib << 20:
        limit = f"{limit_mib} MiB"
        if limit_mib >= 1024:
            limit = f"{limit_mib >> 10} GiB"
        raise InputError(f"{source}: larger than the limit of {limit}")


def read_bytes(path: Path, limit_mib: int) -> bytes:
    try:
        check_size(path, path.stat().st_size, limit_mib)
        with path.open("rb") as file:
            data = file.read((limit_mib << 20) + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    check_size(path, len(data), limit_mib)  # a pipe has no size until it is read
    return data


def read_text(path: Path, limit_mib: int = MAX_SETTINGS_MIB) -> str:
    data = read_bytes(path, limit_mib)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    return re.sub(r"\r\n?", "\n", text)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def read_json(path: Path, limit_mib: int = MAX_SETTINGS_MIB) -> dict[str, Any]:
    try:
        data = json.loads(read_text(path, limit_mib))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise InputError(f"{path}: expected a JSON object")
    return data


def convert(data: Mapping[str, Any], shape: type[Shape], source: Path | str) -> Shape:
    """Check `data` against `shape`. An error names the file and the key."""
    try:
        return msgspec.convert(data, shape, str_keys=True)
    except (msgspec.ValidationError, InputError) as error:
        message = str(error).replace("`$.", "`").replace("Object contains ", "")
        if unknown := re.fullmatch(r"unknown field `(.*)`", message):
            message += f"; {suggest(unknown[1], shape.__struct_fields__)}"
        raise InputError(f"{source}: {message}") from None


def read_record(path: Path, shape: type[Shape]) -> Shape:
    """Read one of our own JSON files. A format from a later release is refused."""
    data = read_json(path, MAX_RECORD_MIB)
    (newest,) = (field.default for field in msgspec.structs.fields(shape) if field.name == "format")
    if isinstance(found := data.get("format"), int) and found > newest:
        raise InputError(f"{path}: format {found}, and this moe-harness reads up to {newest}")
    return convert(data, shape, path)


def near(path: Path) -> Path:
    """`path` relative to the current folder, if it is inside it."""
    if path.is_relative_to(Path.cwd()):
        return path.relative_to(Path.cwd())
    return path
