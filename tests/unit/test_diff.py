"""`diff` on the logs of real servers, and on the evidence that the first release stored."""

import gzip
import json
import re
import shutil
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.change import Change
from harness.diagnose.argument_dump import every_setting
from harness.results.changes.ranking import Symptom, likeliest_changes
from support import LOGS, REPO

GOOD = "registered/test_a/good/attempt-1"


def real_log(name):
    return gzip.decompress((LOGS / f"{name}.log.gz").read_bytes()).decode()


HEALTHY = real_log("h200-0.5.17-fraction-0.80")


@pytest.fixture
def diff(command):
    def run(green, red):
        return json.loads(command("diff", green, red, "--json"))

    return run


@pytest.fixture
def diff_texts(diff):
    def run(green, red, encoding="utf-8"):
        Path("green.log").write_text(green)
        Path("red.log").write_bytes(red.encode(encoding))
        return diff("green.log", "red.log")

    return run


@pytest.fixture
def runs(command):
    for name in ("green", "red"):
        shutil.copytree(REPO / "tests/data/format-1/shard-0", name)


def named(found):
    return [(change["kind"], change["name"]) for change in found["changes"]]


def edit(file, old, new):
    text = Path("red", GOOD, file).read_text()
    assert old in text
    Path("red", GOOD, file).write_text(text.replace(old, new))


def test_the_flag_comes_before_the_memory_that_it_moved(diff):
    found = diff(*(LOGS / f"h200-0.5.17-fraction-{value}.log.gz" for value in ("0.80", "0.98")))
    first, *effects = found["changes"]
    assert (first["name"], first["before"], first["after"]) == ("mem_fraction_static", 0.8, 0.98)
    assert {change["kind"] for change in effects} == {"memory"}
    assert [failure["category"] for failure in found["failures"]] == ["gpu-oom"]
    assert "prefill_tps" in [metric["name"] for metric in found["metrics"]]


def test_ports_seeds_times_and_a_little_memory_are_no_change(diff_texts):
    other = HEALTHY.replace("21600", "30123").replace("random_seed=0", "random_seed=77")
    other = other.replace("03:4", "09:1").replace("mem=139.13", "mem=139.05")
    assert diff_texts(HEALTHY, other)["changes"] == []


def with_less_free_memory(log, gib):
    return re.sub(r"avail mem=([\d.]*\d)", lambda m: f"avail mem={float(m[1]) - gib:.2f}", log)


def test_memory_that_was_gone_before_the_weights_is_put_down_to_another_process(diff_texts):
    (change,) = diff_texts(HEALTHY, with_less_free_memory(HEALTHY, 9))["changes"]
    assert (change["before"], change["after"]) == (139.13, 130.13)
    assert "another process" in change["note"]

    larger = with_less_free_memory(HEALTHY, 2).replace("usage=0.09", "usage=2.09")
    changes = diff_texts(HEALTHY, larger)["changes"]
    assert [change["note"] for change in changes] == ["", ""]


def test_a_snapshot_is_a_revision_and_not_three_paths(diff_texts):
    folder = "/hub/models--Qwen--Qwen3/snapshots/"
    green, red = (HEALTHY.replace("/srv/models/qwen-30g", folder + c * 40) for c in "ab")
    assert named(diff_texts(green, red)) == [("model", "revision")]


def test_a_nested_default_is_found_and_comes_before_the_list_that_follows_from_it(diff_texts):
    red = HEALTHY.replace("max_bs=256, bs=[1, 2,", "max_bs=512, bs=[1, 3,")
    names = [name for _, name in named(diff_texts(HEALTHY, red))]
    assert names == ["cuda_graph_config.decode.max_bs", "cuda_graph_config.decode.bs"]


@pytest.mark.parametrize(
    ("saved", "encoding"),
    [
        (lambda log: log.replace("\n", "\r\n"), "utf-16"),
        (lambda log: textwrap.indent(log, "2026-12-25T03:48:35.1234567Z "), "utf-8-sig"),
        (lambda log: re.sub(r"(?m)^\[2026[^\]]*\] ", "", log), "utf-8"),
        (lambda log: re.sub(r"(?<=, )(?=page_size|dp_size=)", "\n", log), "utf-8"),
        (lambda log: re.sub(r"(?<=page_size=1, )swa_full.*", "swa", log), "utf-8"),
    ],
    ids=["windows", "actions", "no times", "wrapped", "cut short"],
)
def test_a_log_as_people_save_it_gives_the_same_answer(diff_texts, saved, encoding):
    red = saved(HEALTHY.replace("max_prefill_tokens=16384", "max_prefill_tokens=999"))
    found = diff_texts(HEALTHY, with_less_free_memory(red, 3), encoding)
    assert named(found) == [("flag", "max_prefill_tokens"), ("memory", "free before the weights")]


@pytest.mark.parametrize(
    "tail", ["    kwargs = dict(server_args=server_args)\n", "".join(HEALTHY.splitlines(True)[:8])]
)
def test_neither_a_quoted_line_nor_a_start_that_was_cut_off_stands_for_green(diff_texts, tail):
    red = real_log("h200-0.5.17-fraction-0.98")
    assert diff_texts(HEALTHY + tail, red) == diff_texts(HEALTHY, red)


def test_a_start_that_failed_before_its_flags_is_still_a_new_failure(diff):
    found = diff(LOGS / "cpu-0.5.12-healthy.log.gz", LOGS / "cpu-0.5.12-bad-flag.log.gz")
    assert ([each["category"] for each in found["failures"]], found["changes"]) == (
        ["bad-config"],
        [],
    )
    assert "no flag is compared" in found["notes"][0]


def test_a_separate_tokenizer_is_a_change(diff_texts):
    red = HEALTHY.replace("tokenizer_path='/srv/models/qwen-30g'", "tokenizer_path='/srv/other'")
    assert named(diff_texts(HEALTHY, red)) == [("model", "tokenizer")]


def test_in_a_jobs_log_the_launch_that_failed_is_held_to_its_like(diff_texts):
    other, oom = real_log("h200-0.5.17-tp8-dp8-mtp-healthy"), real_log("h200-0.5.17-fraction-0.98")
    found = diff_texts(HEALTHY + other, oom + other)
    assert [name for kind, name in named(found) if kind == "flag"] == ["mem_fraction_static"]


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("versions.json", '"3.11.7"', '"3.12.1"', ("package", "python")),
        ("versions.json", '"1.0.1"', '"1.0.2"', ("engine", "version")),
        ("versions.json", '"580.1"', '"590.2"', ("driver", "version")),
        ("environment.json", '"WARN"', '"INFO"', ("variable", "NCCL_DEBUG")),
        ("environment.json", '"HOME"', '"OWN": "<not recorded>", "HOME"', ("variable", "OWN")),
        ("attempt.json", '"revision": null', '"revision": "abc"', ("model", "revision")),
        (
            "host.json",
            'used_gib": 0.5',
            'used_gib": 9.5',
            ("host", "memory held by other processes"),
        ),
    ],
)
def test_each_cause_is_found_in_runs_and_in_attempts(diff, file, old, new, cause):
    edit("environment.json", 'DEVICES": "0"', 'DEVICES": "5"')
    edit("attempt.json", "GPU-0abc", "GPU-5abc")
    assert diff("green", "red")["changes"] == []
    edit(file, old, new)
    launch = Path(GOOD).parent
    for green, red in (
        ("green", "red"),
        (f"green/{GOOD}", "red" / launch),
        ("green", f"red/{GOOD}"),
    ):
        assert named(diff(green, red)) == [cause]


@pytest.mark.usefixtures("runs")
def test_without_evidence_the_runs_own_record_is_compared(diff, command):
    shutil.rmtree("red/registered")
    results = Path("red/results.json")
    results.write_text(results.read_text().replace('"0.946"', '"0.8"'))
    found = diff("green/junit.xml", results)
    assert named(found) == [("flag", "mem_fraction_static")]
    assert "no longer has the evidence" in found["notes"][0]
    assert "0.946 -> 0.8" in command("diff", "green", "red")


@pytest.mark.usefixtures("runs")
def test_results_that_a_later_run_set_aside_are_still_found(diff, command):
    attempts = f"green/{GOOD}", f"red/{GOOD}"
    before = diff(*attempts)["metrics"]
    assert any("::" in metric["test"] for metric in before)
    Path("red/results.json").rename("red/results.json.previous")
    assert diff(*attempts)["metrics"] == before
    assert "name red/results.json.previous" in command("diff", "green", "red", code=2)
    assert diff("green", "red/results.json.previous")["changes"] == []


@pytest.mark.usefixtures("runs")
def test_bad_input_gets_one_line(command):
    Path("empty").mkdir()
    Path("notes.txt").write_text("hello\n")
    log = LOGS / "cpu-0.5.12-healthy.log.gz"
    edit("versions.json", '"format": 1', '"format": 7')
    for green, red, words in [
        ("absent", log, "absent: No such file"),
        ("green", "absent", "absent: No such file"),
        ("green", "empty", "empty holds no results.json"),
        (log, "notes.txt", "notes.txt: not the log of an SGLang server"),
        ("green", log, "green is a run"),
        ("green", f"red/{GOOD}", "versions.json: format 7"),
        ("-", "-", "only one"),
    ]:
        (line,) = command("diff", green, red, code=2).splitlines()
        assert words in line
    assert "versions.json: format 7" in " ".join(command("diff", "green", "red").split())


def test_a_secret_in_a_log_stays_hidden(diff_texts, command):
    red = HEALTHY.replace("ssl_keyfile_password=None", "ssl_keyfile_password='hunter2-hunter2'")
    found = diff_texts(HEALTHY, red)
    assert named(found) == [("flag", "ssl_keyfile_password")]
    assert "hunter2" not in json.dumps(found) + command("diff", "green.log", "red.log")


BEFORE = {
    "engine": {"commit": "a"},
    "other packages": {"numpy": "1", "xgrammar": "1"},
    "given flags": {},
    "resolved flags": {"mem_fraction_static": 0.8},
    "variables": {},
}


def order(symptom, **changed):
    after = BEFORE | {topic.replace("_", " "): facts for topic, facts in changed.items()}
    return [change.name for change in likeliest_changes(BEFORE, after, symptom)]


def test_a_package_comes_before_the_commit_only_if_the_failure_names_it():
    changed = {"engine": {"commit": "b"}, "other_packages": {"numpy": "2", "xgrammar": "2"}}
    assert order(Symptom("engine-bug", "KeyError"), **changed) == ["commit", "numpy", "xgrammar"]
    symptom = Symptom("engine-bug", 'File "/site-packages/xgrammar/matcher.py"')
    assert order(symptom, **changed) == ["xgrammar", "commit", "numpy"]


def test_a_flag_that_sglang_chose_follows_the_variable_that_may_have_moved_it():
    symptom = Symptom("kv-pool-too-small", "Please try to increase --mem-fraction-static.")
    changed = {"engine": {"commit": "b"}, "resolved_flags": {"mem_fraction_static": 0.1}}
    assert order(symptom, **changed) == ["mem_fraction_static", "commit"]
    assert order(symptom, variables={"SGLANG_X": "1"}, **changed)[0] == "SGLANG_X"


def test_long_values_are_shown_where_they_differ():
    before, after = ("/a" * 90 + end for end in ("/old", "/new"))
    text = str(Change(kind="variable", name="PATH", before=before, after=after))
    assert re.fullmatch(r"variable PATH: \.\.\.[/a]+/old -> \.\.\.[/a]+/new", text)


_TEXT = st.text("ab ,=:()[]{}", max_size=8)
_VALUES = st.one_of(st.none(), st.booleans(), st.integers(-99, 99), _TEXT)


@given(st.dictionaries(st.from_regex("[a-z_]{1,6}", fullmatch=True), _VALUES))
def test_both_forms_of_a_dump_are_read_back(settings):
    pairs = ", ".join(f"{name}={value!r}" for name, value in settings.items())
    for dump in (f"ServerArgs({pairs})", repr(settings)):
        assert every_setting(f"[now] server_args={dump} and (more)") == (settings, True)


def test_what_python_prints_differently_each_time_is_the_same_setting():
    first = "server_args=ServerArgs(a={'x', 'y'}, b=<function f at 0x7f01>)"
    second = "server_args=ServerArgs(a={'y', 'x'}, b=<function f at 0x7f99>)"
    assert every_setting(first) == every_setting(second)
    assert len(every_setting(first)[0]) == 2
