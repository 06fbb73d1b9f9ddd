"""Whether a folder holds a whole model."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from harness.core.errors import InputError
from harness.core.files import convert, read_json

MAX_INDEX_MIB = 256

_TOKENIZER_CONFIG = "tokenizer_config.json"
_VOCABULARIES = ("tokenizer*", "*vocab*", "*.model", "*.tiktoken", "*.spm", "tekken*.json")
_BYTE_TOKENIZERS = ("ByT5Tokenizer", "CanineTokenizer", "PerceiverTokenizer")
_RELATIVE_IMPORT = re.compile(r"^\s*from\s+\.(\w+)\s+import", re.MULTILINE)
_LFS_POINTER = b"version https://git-lfs"


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def missing_part(folder: Path, needs_weights: bool, needs_tokenizer: bool = True) -> str | None:
    """The first thing that SGLang would fail to find, after minutes on leased GPUs."""
    if not (folder / "config.json").is_file():
        return "config.json"
    if needs_tokenizer and not _has_vocabulary(folder):
        if not (settings := _settings(folder / _TOKENIZER_CONFIG)):
            return "a tokenizer"
        # A tokenizer with code of its own may keep its vocabulary under any name.
        if "auto_map" not in settings and settings.get("tokenizer_class") not in _BYTE_TOKENIZERS:
            return "the tokenizer's vocabulary"
    if not needs_weights:
        return None
    for name in ("model.safetensors.index.json", "pytorch_model.bin.index.json"):
        if (folder / name).is_file():
            index = convert(read_json(folder / name, MAX_INDEX_MIB), _Index, folder / name)
            shards = sorted(set(index.weight_map.values()))
            return next((shard for shard in shards if not _is_there(folder / shard)), None)
    if _has_any(folder, "*-of-*.safetensors"):
        return "model.safetensors.index.json"
    if _has_any(folder, "*.safetensors", "*.bin", "*.pt"):
        return None
    return "weights"


def doubtful_part(folder: Path, needs_tokenizer: bool) -> str | None:
    """The first thing that seems to be missing, but that some healthy checkpoints do without.

    SGLang has its own code for most models, so a copy often keeps `auto_map` and drops the modules.
    """
    has_own_tokenizer = needs_tokenizer and "auto_map" in _settings(folder / _TOKENIZER_CONFIG)
    if has_own_tokenizer and not _has_vocabulary(folder):
        return "the tokenizer's vocabulary"
    configs = ["config.json"]
    if needs_tokenizer:
        configs.append(_TOKENIZER_CONFIG)
    modules = [module for name in configs for module in _mapped_modules(folder / name)]
    for module in modules:  # which grows by what they import
        if not _is_there(file := folder / f"{module}.py"):
            return file.name
        modules.extend(name for name in relative_imports(file) if name not in modules)
    return None


def relative_imports(file: Path) -> list[str]:
    with suppress(OSError):
        return _RELATIVE_IMPORT.findall(file.read_text(errors="replace"))
    return []


def _mapped_modules(config: Path) -> Iterator[str]:
    mapping = _settings(config).get("auto_map")
    entries = [mapping]
    if isinstance(mapping, dict):
        entries = list(mapping.values())
    for entry in entries:
        names = entry if isinstance(entry, list) else [entry]  # a slow and a fast tokenizer
        for name in names:
            # `org/name--module.Class` is in another repository.
            if isinstance(name, str) and (own := re.fullmatch(r"(\w+)\.\w+", name)):
                yield own[1]


def _settings(file: Path) -> dict[str, Any]:
    with suppress(InputError):  # whoever needs the file names its fault
        return read_json(file, MAX_INDEX_MIB)
    return {}


def _has_vocabulary(folder: Path) -> bool:
    files = (path for pattern in _VOCABULARIES for path in folder.glob(pattern))
    return any(_is_there(f) for f in files if f.name != _TOKENIZER_CONFIG and f.suffix != ".py")


def _has_any(folder: Path, *patterns: str) -> bool:
    return any(_is_there(path) for pattern in patterns for path in folder.glob(pattern))


def _is_there(path: Path) -> bool:
    """Not if it is empty, or what `git clone` leaves without Git LFS."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) not in (b"", _LFS_POINTER)
    return False
