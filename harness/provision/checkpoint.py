"""Whether a folder holds a whole model."""

from contextlib import suppress
from pathlib import Path

import msgspec

from harness.spec.files import convert, read_json

MAX_INDEX_MIB = 256

_TOKENIZER_FILES = ("tokenizer*", "vocab*", "*.model", "tekken.json")
_LFS_POINTER = b"version https://git-lfs"


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def missing_part(folder: Path, needs_weights: bool) -> str | None:
    """The first thing that SGLang would fail to find, after minutes on leased GPUs."""
    if not (folder / "config.json").is_file():
        return "config.json"
    if not _has_any(folder, *_TOKENIZER_FILES):
        return "a tokenizer"
    if not needs_weights:
        return None
    for name in ("model.safetensors.index.json", "pytorch_model.bin.index.json"):
        if (folder / name).is_file():
            index = convert(read_json(folder / name, MAX_INDEX_MIB), _Index, folder / name)
            shards = sorted(set(index.weight_map.values()))
            return next((shard for shard in shards if not _is_there(folder / shard)), None)
    if _has_any(folder, "*-of-*.safetensors"):
        return "model.safetensors.index.json"
    return None if _has_any(folder, "*.safetensors", "*.bin", "*.pt") else "weights"


def _has_any(folder: Path, *patterns: str) -> bool:
    return any(_is_there(path) for pattern in patterns for path in folder.glob(pattern))


def _is_there(path: Path) -> bool:
    """Not if it is empty, or what `git clone` leaves without Git LFS."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) not in (b"", _LFS_POINTER)
    return False
