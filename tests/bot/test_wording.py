"""What comments and CI_PERMISSIONS.json may say."""

import json
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from fake_repository import FILES, GLM, SHA, rights
from harness.bot.commands import SlashCommand, command_line, parse_command
from harness.bot.named_files import find_tests
from harness.bot.orders import RerunOrder
from harness.bot.refusal import RefusalError
from harness.bot.selection import ListedLaunch, Listing, choose_targets

KIMI, GB300_KIMI, THEIRS = *FILES[1:3], "test/registered/core/test_srt.py"
PATHS = [*FILES, THEIRS, "tests/test_glm.py", "registered/$(x)/test_a.py"]
RUNNERS = ["h200", "b200"]
TP8, DP8 = (
    ListedLaunch(f"{GLM}[{name}]", GLM, name, "nightly", RUNNERS, items=[f"{GLM}::test_a[{name}]"])
    for name in ("TP8", "TP8+DP8")
)
SRT = ListedLaunch(THEIRS, THEIRS, None, "base-test-h200", ["h200"])


def refused(reason):
    return pytest.raises(RefusalError, match=re.escape(reason))


def chosen(tests, entries=(TP8, DP8, SRT), **options):
    order = RerunOrder("1", SHA, "1", tests, **options)
    return {t.runner: t.tests for t in choose_targets(order, Listing(entries), RUNNERS)}


@pytest.mark.parametrize("body", ["", "> /rerun-failed-ci", "/gemini review", "/retest", "/tmp/x"])
def test_other_text_is_no_command(body):
    assert command_line(body) is None


def test_a_command_is_read_as_people_paste_it():
    line = command_line(f"\ufeff/Rerun-Test\xa0`a.py`, b.py --runner=r --variant V+1 {SHA.upper()}")
    options = {"runner": "r", "variant": "V+1"}
    assert parse_command(line) == SlashCommand("/rerun-test", False, SHA, ["a.py", "b.py"], options)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("/rerun-ut a.py", "Did you mean `/rerun-test`?"),
        ("/rerun-stage b", "Did you mean `/rerun-group`?"),
        ("/rerun-test", "Say what to rerun"),
        ("/rerun-test a.py --runner", "`--runner` takes one name"),
        ("/rerun-test a.py --runner $(id)", "`--runner` takes one name"),
        ("/rerun-test a.py --hw amd", "` --hw ` is not understood"),
        ("/rerun-failed-ci extra", "` extra ` is not understood"),
        ("/tag-and-rerun-ci abc1234", "all 40 of its digits"),
        pytest.param("/rerun-test " + "a " * 3000, "up to 4000 characters", id="long"),
    ],
)
def test_a_malformed_command_is_explained(line, reason):
    with refused(reason):
        parse_command(command_line(line))


@pytest.mark.parametrize(
    ("spec", "is_folder", "found"),
    [
        ("test_glm", False, [GLM]),
        (f"./{GLM}::test_a[TP8]", False, [f"{GLM}::test_a[TP8]"]),
        ("gb300/test_kimi.py", False, [GB300_KIMI]),
        ("test_k*", False, [KIMI, GB300_KIMI]),
        ("8-gpu-models/", True, [GLM, KIMI]),
        ("test/registered/core", True, [THEIRS]),
    ],
)
def test_files_are_found_by_name(spec, is_folder, found):
    assert find_tests([spec, spec], PATHS, is_folder) == found


@pytest.mark.parametrize(
    ("spec", "is_folder", "reason"),
    [
        ("test_kimi.py", False, "Give more of its path"),
        ("test_*.py::test_a", False, "a pattern takes no selector"),
        ("setup.py", False, "No test file"),
        ("test_a.py", False, "No test file"),
        ("gb30", True, "Did you mean ` gb300 `?"),
        ("../tests", True, "No folder"),
    ],
)
def test_one_bad_name_cancels_all(spec, is_folder, reason):
    with refused(reason):
        find_tests(["core" if is_folder else GLM, spec], PATHS, is_folder)


def test_too_many_files_are_refused():
    with refused("101 files"):
        find_tests(["*"], [f"registered/test_{n}.py" for n in range(101)], False)


def test_launches_are_grouped_by_runner():
    assert chosen(GLM) == dict.fromkeys(RUNNERS, f"{TP8.id} {DP8.id}")
    assert chosen(f"{GLM}[TP8] {GLM}::test_a[TP8]", runner="b200") == {"b200": TP8.id}
    assert chosen(f"{GLM}::test_a", variant="TP8+DP8") == dict.fromkeys(RUNNERS, DP8.id)
    assert chosen(f"{THEIRS}::TestSrt.test_decode") == {"h200": THEIRS}


@pytest.mark.parametrize(
    ("tests", "changes", "options", "reason"),
    [
        (f"{GLM}[TP4]", {}, {}, "No test here"),
        (KIMI, {}, {}, "registers no test"),
        (GLM, {}, {"runner": "gb300"}, "Choose from ` b200 `, ` h200 `"),
        (GLM, {"disabled": "flaky"}, {}, "disabled: ` flaky `"),
        (GLM, {"runners": []}, {}, "names no runner"),
        (GLM, {"runners": ["release-signer"]}, {}, "no runner profile"),
        (GLM, {"suite": "x\nmatrix=y"}, {}, "not plain"),
        (GLM, {"id": "--pytest-arg=x.py", "items": [GLM]}, {}, "not plain"),
    ],
)
def test_a_listing_is_not_taken_on_trust(tests, changes, options, reason):
    with refused(reason):
        chosen(tests, [replace(TP8, **changes)], **options)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_permissions_are_shown(bot, encoding):
    table = {"Ann": rights(cooldown=0) | {"can_rerun_stage": True}, "bo": rights(False, True, 999)}
    Path("p.json").write_text(json.dumps(table), encoding)
    rows = [line.split() for line in bot.command("bot", "permissions", "p.json").splitlines()]
    assert rows[-2:] == [["ann", *["True"] * 3, "0"], ["bo", "False", "True", "False", "120"]]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"ann": {},}', "not valid JSON"),
        ('["ann"]', "an entry for each login"),
        ('{"ann": {}, "ANN": {}}', "'ANN' appears twice"),
        ('{"ann": true}', "'ann': Expected `object`"),
        ('{"ann": {"cooldown_interval_minutes": -1}}', ">= 0"),
        ('{"ann": {"can_rerun_failed": true}}', "did you mean can_rerun_failed_ci?"),
    ],
)
def test_bad_permissions_are_explained(bot, text, complaint):
    Path("p.json").write_text(text)
    assert complaint in bot.command("bot", "permissions", "p.json", code=2)
