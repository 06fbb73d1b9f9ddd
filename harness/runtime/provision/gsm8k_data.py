"""GSM8K's test set (Cobbe et al. 2021; OpenAI, MIT licence)."""

import hashlib
import os
from pathlib import Path
from typing import Annotated

import msgspec
import requests

from harness.core.errors import InfrastructureError, InputError
from harness.core.files import read_text
from harness.runtime.provision.cache import Build, build_once, cached_path

URL = (
    "https://raw.githubusercontent.com/openai/grade-school-math/"
    "3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl"
)
SHA256 = "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14"
PATH_VARIABLE = "MOE_HARNESS_GSM8K"
MAX_DATA_MIB = 16
_OFFLINE_ADVICE = f"copy the file here and set {PATH_VARIABLE} to its path"


class Problem(msgspec.Struct):
    question: Annotated[str, msgspec.Meta(min_length=1)]
    answer: Annotated[str, msgspec.Meta(pattern=r"\d")]


def gsm8k_file(path: str | Path | None = None) -> Path:
    """The user's copy, or the cache's, which is downloaded once."""
    if chosen := path or os.environ.get(PATH_VARIABLE):
        file = Path(chosen).expanduser()
        if file.is_dir():
            return file / "test.jsonl"
        return file
    folder = build_once(cached_path("gsm8k", SHA256), _download, say=lambda message: None)
    if not (file := folder / "test.jsonl").is_file() or not is_official(file):
        raise InfrastructureError(f"{file} has changed since its download; delete {folder}")
    return file


def is_official(file: Path) -> bool:
    return hashlib.sha256(read_text(file, MAX_DATA_MIB).encode()).hexdigest() == SHA256


def read_problems(file: Path) -> list[Problem]:
    problems = []
    for number, line in enumerate(read_text(file, MAX_DATA_MIB).split("\n"), start=1):
        try:
            if line.strip():
                problems.append(msgspec.json.decode(line, type=Problem))
        except msgspec.DecodeError as error:
            raise InputError(f"{file}:{number}: not a question and its answer: {error}") from None
    return problems


def _download(build: Build) -> None:
    try:
        reply = requests.get(URL, timeout=60)
    except requests.RequestException as error:
        cause = type(error).__name__  # its text may hold a proxy's password
        raise InfrastructureError(f"cannot download {URL} ({cause}); {_OFFLINE_ADVICE}") from None
    if hashlib.sha256(reply.content).hexdigest() != SHA256:
        cause = "wrong checksum" if reply.ok else f"HTTP {reply.status_code}"
        raise InfrastructureError(f"cannot download {URL} ({cause}); {_OFFLINE_ADVICE}")
    (build.folder / "test.jsonl").write_bytes(reply.content)
