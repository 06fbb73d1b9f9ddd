"""The example test, and the made-up model that it serves."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from string import Template

from harness.runtime.provision.toy_tokenizer import write_toy_tokenizer
from harness.suites.scaffold.files import ProjectFile, template

EXAMPLE, SUITE = "registered/test_example.py", "nightly"

_MODEL_FOLDER = "registered/example-model"


def has_registered_tests(root: Path) -> bool:
    return any(path.is_file() for path in root.glob("registered/**/test_*.py"))


def example_files(runners: Sequence[str]) -> list[ProjectFile]:
    """The test comes last, so that an interrupted `init` is completed by the next."""
    config = template("config.json.in")
    model = {"config.json": config.encode()} | _tokenizer(json.loads(config)["vocab_size"])
    test = Template(template("example.py.in")).substitute(
        model_folder=_MODEL_FOLDER, runners=json.dumps(runners, ensure_ascii=False), suite=SUITE
    )
    files = [ProjectFile(f"{_MODEL_FOLDER}/{name}", content) for name, content in model.items()]
    return [*files, ProjectFile(EXAMPLE, test.encode())]


def _tokenizer(vocab_size: int) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        write_toy_tokenizer(Path(folder), vocab_size)
        return {path.name: path.read_bytes() + b"\n" for path in sorted(Path(folder).iterdir())}
