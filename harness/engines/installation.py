"""An installed SGLang, looked at from outside: importing it takes seconds and pins torch."""

import functools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from harness.core.errors import InputError
from harness.core.git import commit_holding
from harness.core.records import EngineSource

OLDEST = Version("0.5.12")
NEWEST = Version("1.0.1")
PYTHON_VARIABLE = "MOE_HARNESS_ENGINE_PYTHON"
SGLANG = ("sglang",)


class EngineNotFoundError(InputError):
    pass


@dataclass(frozen=True)
class Engine:
    python: Path
    version: Version
    versions: Mapping[str, str] = field(default_factory=dict)  # of the packages that matter
    has_flashmla: bool = True
    env: Mapping[str, str] = field(default_factory=dict)  # under which they were found
    source: EngineSource | None = None


@dataclass(frozen=True)
class Installation:
    python: Path
    versions: Mapping[str, str]
    sglang_folder: str | None
    has_flashmla: bool
    missing_modules: Sequence[str]  # of those that were asked for
    other_versions: Mapping[str, str] = field(default_factory=dict)  # of every other package

    @property
    def has_sglang(self) -> bool:
        return self.sglang_folder is not None

    def source(self) -> EngineSource | None:
        if not (folder := self.sglang_folder):
            return None
        commit = commit_holding(Path(folder, "__init__.py"))
        return EngineSource(folder, self.versions.get("sglang"), commit)


def parse_version(text: str) -> Version:
    try:
        version = Version(text)
    except InvalidVersion:
        raise InputError(f"{text!r} is not an SGLang version, such as {NEWEST}") from None
    if version.release < OLDEST.release:
        raise InputError(
            f"SGLang {text} is older than {OLDEST}, the oldest supported; "
            "if it is a source build, name its release with --engine-version"
        )
    return version


def inspect_engine(python: str, env: Mapping[str, str], version: Version | None = None) -> Engine:
    found = look_into(python, env)
    if not found.has_sglang:
        raise EngineNotFoundError(
            f"{found.python} has no SGLang; name a Python that has with --engine-python"
        )
    version = version or parse_version(found.versions.get("sglang", "0"))
    return Engine(found.python, version, found.versions, found.has_flashmla, env, found.source())


def chosen_python(option: str | None) -> str | None:
    return option or os.environ.get(PYTHON_VARIABLE)


def nearby_pythons() -> list[str]:
    """The harness often has an environment of its own, beside the image's SGLang."""
    return list(filter(shutil.which, (sys.executable, "python3")))


def find_python(python: str) -> Path:
    found = shutil.which(os.path.expanduser(python))  # noqa: PTH111 (a Path would drop "./")
    if not found:
        raise InputError(f"the engine's Python {python} is not an executable file")
    # Not resolved: a virtual environment's Python is a link to one that lacks its packages.
    return Path(found).absolute()


def look_into(
    python: str, env: Mapping[str, str], cwd: Path | None = None, modules: Sequence[str] = SGLANG
) -> Installation:
    executable = find_python(python)
    try:
        facts = _probe(executable, frozenset(env.items()), cwd, tuple(modules))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise InputError(f"the engine's Python {python} does not run as Python 3") from None
    # A folder named sglang, such as a checkout, imports as an empty namespace package.
    missing = [
        name
        for name in modules
        if name in facts["missing"] or (name in SGLANG and not facts["sglang"])
    ]
    return Installation(
        executable, facts["versions"], facts["sglang"], facts["flashmla"], missing, facts["others"]
    )


@functools.cache
def _probe(
    python: Path, env: frozenset[tuple[str, str]], cwd: Path | None, modules: tuple[str, ...]
) -> Any:
    probe = subprocess.run(
        [python, "-", *modules],
        input=Path(__file__).with_name("probe.py").read_bytes(),
        env={**os.environ, **dict(env)},
        cwd=cwd,
        capture_output=True,
        timeout=60,
        check=True,
    )
    return json.loads(probe.stdout.splitlines()[-1])
