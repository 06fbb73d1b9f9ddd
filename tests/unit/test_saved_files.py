"""Each file that people write, as they save it: the same result, or the file and the cause."""

import gzip
import json
import os
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.bot.permissions import Permissions
from harness.core.architecture import Architecture, shipped_config_file
from harness.core.errors import InputError
from harness.core.files import read_text
from harness.core.lock import lock_file, read_lock
from harness.core.quarantine import Quarantine
from harness.core.runner import load_runners
from harness.diagnose import sources
from harness.diagnose.diagnosis import project_signatures
from harness.engines.installation import NEWEST
from harness.engines.memory.deployment import deploy
from harness.engines.memory.knowledge import card_of
from harness.engines.spelling import Spelling
from harness.results.history.junit import ImportOrigin, JunitReader
from harness.results.runs.results import read_results
from harness.runtime.doctor.rule import load_rules
from harness.runtime.doctor.snapshot import read_snapshots
from harness.runtime.provision.gsm8k_data import read_problems
from harness.suites.sglang.tree import scan
from log_samples import OOM, diagnose
from support import REPO

B200 = load_runners(REPO)["8-gpu-b200"]
JUNIT = """<?xml version="1.0"?>
<testsuites><testsuite timestamp="2026-01-01T00:00:00">
  <testcase classname="tests.test_x" name="test_a" time="2.5">
    <properties><property name="metric:Score" value="0.5"/></properties>
    <failure message="too low">too low</failure>
  </testcase>
  <testcase classname="tests.test_x" name="test_b"><error>no fixture</error></testcase>
  <testcase classname="tests.test_x" name="test_c"><skipped/></testcase>
</testsuite></testsuites>
"""
PERMISSIONS = """{"octocat": {
  "can_tag_run_ci_label": true, "can_rerun_failed_ci": true, "cooldown_interval_minutes": 0}}
"""
QUARANTINE = """[[quarantine]]
test = "a.py"
runners = ["cpu"]
reason = "known"
link = "https://example.com"
expires = 2027-01-31
"""
TOML_KEYS, JSON_KEYS = r"(?m)(?:^|^\[+|(?<=^basis\.))([a-z_]+)(?= =|\.|\])", r'"([a-z_]+)":'


class Kind(NamedTuple):
    file: str
    text: str
    keys: str  # a pattern
    read: Callable
    limit_mib: int = 1


def read_log(path):
    logs = (b"".join(chunks).decode() for _, chunks in sources.LogReader().logs([str(path)]))
    return diagnose(*logs).fingerprint


def config_of(model):
    text = shipped_config_file(model).read_text()
    return Kind(
        "config.json",
        text,
        JSON_KEYS,
        lambda path: deploy(Architecture.read(path), {}, {}, B200, NEWEST),
        8,
    )


KINDS = {
    "profile": Kind(
        "runners/own.toml",
        (REPO / "runners/8-gpu-gb300.toml").read_text(),
        TOML_KEYS,
        lambda path: load_runners(Path())["own"],
    ),
    "lock": Kind(
        "runners/own.lock.toml",
        (REPO / "runners/1-gpu-h100.lock.toml").read_text(),
        TOML_KEYS,
        lambda path: read_lock(lock_file(Path(), "own")),
    ),
    "quarantine": Kind(
        "quarantine.toml", QUARANTINE, TOML_KEYS, lambda path: Quarantine.of_project(Path())
    ),
    "permissions": Kind(
        "permissions.json",
        PERMISSIONS,
        r'"(c\w+)":',
        lambda path: Permissions(read_text(path).encode(), str(path)).of("OctoCat"),
    ),
    "junit": Kind(
        "junit.xml",
        JUNIT,
        r'(?:</?|[ "])(?!version|too|no|tests\.|test_)([a-z]{4,})(?=[ =>/:])',
        lambda path: JunitReader(ImportOrigin("c", "r", default_at=0)).read(path),
        256,
    ),
    "DSA config": config_of("zai-org/GLM-5.1-FP8"),
    "MXFP4 config": config_of("openai/gpt-oss-120b"),
    "log": Kind("server.log", f"loading\n{OOM}\n", "(?!)", read_log, 16 << 10),
}
SAVES = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "Notepad's Unicode": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
TYPOS = (
    str.upper,
    str.capitalize,
    lambda key: key[:2] + key[3:],
    lambda key: key[0] + key[2] + key[1] + key[3:],
    lambda key: key + key[-1],
    lambda key: key[:-2] + "q" + key[-1],
)
OTHER_LIMITS = [
    ("signatures/own.toml", 1, lambda path: project_signatures(Path())),
    ("doctor/own.toml", 1, lambda path: load_rules(Path())),
    ("engines/sglang.toml", 1, lambda path: Spelling.load(Path(), NEWEST)),
    ("registered/test_a.py", 16, lambda path: scan([])),
    ("test.jsonl", 16, read_problems),
    ("results.json", 256, read_results),
    ("host.json", 256, read_snapshots),
]


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, data):
        (path := Path(name)).parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        return path

    return write


@pytest.mark.parametrize("name", KINDS)
def test_encodings_line_ends_and_the_case_of_its_name_change_nothing(save, name):
    kind = KINDS[name]
    clean = kind.read(path := save(kind.file, kind.text.encode()))
    assert clean
    for how, encode in SAVES.items():
        assert kind.read(save(kind.file, encode(kind.text))) == clean, how
    assert kind.read(path.rename(path.with_name(path.name.upper()))) == clean


@pytest.mark.parametrize("name", [name for name in KINDS if name != "log"])
def test_a_slip_in_any_key_changes_nothing_or_is_named(save, name):
    kind = KINDS[name]
    clean, keys = kind.read(save(kind.file, kind.text.encode())), re.findall(kind.keys, kind.text)
    assert len(keys) >= 3
    for key, typo in ((key, typo(key)) for key in sorted(set(keys)) for typo in TYPOS):
        path = save(kind.file, re.sub(rf"\b{key}\b", typo, kind.text).encode())
        try:
            found = kind.read(path)
        except InputError as error:
            found = clean if str(path) in str(error) and typo in str(error) else error
        assert found == clean, typo


def test_a_key_of_its_own_is_no_slip_and_a_nested_slip_is_found(save):
    kind = KINDS["MXFP4 config"]
    clean, config = kind.read(save(kind.file, kind.text.encode())), json.loads(kind.text)
    own = config | {"mlp_intermediate_size": 8192}  # as MiniMax-M2 has
    assert kind.read(save(kind.file, json.dumps(own).encode())) == clean
    config["text_config"] = {"num_key_value_head": config.pop("num_key_value_heads")}
    with pytest.raises(InputError, match="did you mean num_key_value_heads"):
        kind.read(save(kind.file, json.dumps(config).encode()))


def test_a_profiles_name_may_hold_a_dot(save):
    save("runners/cuda12.8.toml", b"gpus = 0")
    assert "cuda12.8" in load_runners(Path())


def test_a_cards_name_may_have_any_case_but_nothing_invisible(save):
    save("runners/8-gpu-b200.toml", b'gpu_name = "nvidia b200"')
    assert card_of(load_runners(Path())["8-gpu-b200"]) == card_of(B200)
    save("runners/8-gpu-b200.toml", 'gpu_name = "NVIDIA\xa0B200"'.encode())
    with pytest.raises(InputError, match=r"b200\.toml: gpu_name holds an invisible"):
        load_runners(Path())


@pytest.mark.parametrize(
    ("file", "limit_mib", "read"),
    [*((kind.file, kind.limit_mib, kind.read) for kind in KINDS.values()), *OTHER_LIMITS],
)
def test_a_file_over_its_limit_is_refused(save, file, limit_mib, read):
    os.truncate(path := save(file, b""), (limit_mib << 20) + 1)
    limit = f"{limit_mib} MiB" if limit_mib < 1024 else f"{limit_mib >> 10} GiB"
    with pytest.raises(InputError, match=f"{file}: larger than the limit of {limit}"):
        read(path)


def test_the_limit_of_a_log_holds_for_what_an_archive_unpacks_to(save, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LOG_MIB", 1)
    text = b"line\n" * (1 << 20)
    with zipfile.ZipFile("logs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("server.log", text)
    for path in ("logs.zip", save("server.log.gz", gzip.compress(text))):
        with pytest.raises(InputError, match=r"server\.log.*: larger than the limit"):
            read_log(path)
