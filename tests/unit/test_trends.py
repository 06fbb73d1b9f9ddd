import itertools
import json
import random

import pytest

from harness.results.history.records import Series
from harness.results.history.shifts import Shift, direction, find_shifts, standing
from harness.results.history.status_on_main import describe_status_on_main
from harness.results.history.store import open_history
from harness.results.history.trends import find_trends
from histories import OOM, junit, nights, write_history


def alerts_of(*stories):
    with open_history(None, write=True) as history:
        for story in stories:
            history.add(story)
        return find_trends(history).alerts


def noisy(*levels, seed=0):
    generator = random.Random(seed)
    return [generator.gauss(level, 1) for level, runs in levels for _ in range(runs)]


def test_37_nights_red_on_b200_and_green_on_h200_alert_from_night_2():
    for count in range(1, 38):
        alerts = alerts_of(nights("F" * count), nights("." * count, runner="h200"))
        found = [(a.kind, a.runner, a.first_commit, a.passes_on) for a in alerts]
        assert found == [("never-passed", "b200", "c0", ["h200"])] * (count > 1)


def test_plain_junit_files_are_enough_for_an_explained_alert(command, tmp_path):
    files = {"b200": junit(tmp_path / "red.xml", OOM), "h200": junit(tmp_path / "green.xml")}
    for day, (runner, file) in itertools.product("12", files.items()):
        when = f"--at=2026-04-0{day}"
        command("history", "add", "--db=h", "--runner", runner, f"--commit=c{day}", when, file)
    cause, *rest = command("history", "trends", "--db=h", code=1).splitlines()
    assert cause.startswith("gpu-oom, fingerprint ")
    assert rest[:2] == [
        "  never-passed  tests/test_x.py::test_a on b200",
        "    failed in all 2 runs, since 2026-04-01; passes on h200",
    ]


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ("....", None),
        ("F", None),
        ("FE", None),
        ("EE", ("never-passed", "c0", None)),
        ("EEs", None),
        ("." + " " * 13, ("not-run", "c0", None)),
        (".." + " " * 30 + "....  ", ("not-run", "c35", None)),
        (".....  .....  .....  ", None),
        ("FsEF", ("never-passed", "c0", None)),
        ("FFFFF.", None),
        ("..F", ("newly-failing", "c2", "c1")),
        (".sEF" + "F" * 30, ("newly-failing", "c3", "c0")),
        ("..FF..", None),
        (".F..F.", ("flaky", "c1", None)),
        (".F.F.F", ("flaky", "c1", None)),
        ("~.~.", ("flaky", "c0", None)),
        (".F.F.FFFF", ("newly-failing", "c5", "c4")),
        (".F.F" + "." * 20, None),
        (".... ", None),
        ("....  ", ("not-run", "c3", None)),
        ("..FFsE", ("not-run", "c3", None)),
        (".      .      .      ", None),
    ],
)
def test_each_story_gets_its_alert(story, expected):
    alerts = alerts_of(nights(story), nights("." * len(story), test="another"))
    assert [(a.kind, a.first_commit, a.last_good_commit) for a in alerts] == [expected] * bool(
        expected
    )


def test_a_failure_and_a_pass_of_one_commit_are_flaky():
    assert [a.kind for a in alerts_of(nights("F.", commit="same"))] == ["flaky"]
    assert [a.kind for a in alerts_of(nights(".."), nights(" F"))] == ["flaky"]


@pytest.mark.parametrize(
    ("tests", "file", "kinds"), [(". ", " F", ["newly-failing"]), (".  .....", " FF", [])]
)
def test_a_file_that_cannot_be_imported_fails_until_its_tests_run(tests, file, kinds):
    assert [a.kind for a in alerts_of(nights(tests, "f.py::t"), nights(file, "f.py"))] == kinds


def test_modes_are_kept_apart():
    (alert,) = alerts_of(
        nights("FF"), nights("......", mode="rehearsal"), nights("..", runner="h", mode="cpu")
    )
    assert (alert.kind, alert.mode, alert.passes_on) == ("never-passed", "real", [])


def test_equal_fingerprints_form_a_group(command, tmp_path):
    write_history(
        tmp_path / "h", nights("FF", "a"), nights(".F", "b"), nights("FF", "c", fingerprint="f2")
    )
    trends = json.loads(command("history", "trends", "--db=h", "--json", code=1))
    groups = {
        g["fingerprint"]: [trends["alerts"][n]["test"] for n in g["alerts"]]
        for g in trends["groups"]
    }
    assert groups == {"f1": ["a", "b"], "f2": ["c"]}


def test_a_nightly_that_stopped_altogether_is_seen_from_a_later_time(command, tmp_path):
    write_history(tmp_path / "h", nights("..."))
    assert command("history", "trends", "--db=h") == "no alerts\n"
    assert "not-run" in command("history", "trends", "--db=h", "--now=2026-05-01", code=1)


def test_a_shift_names_its_commits_until_the_test_is_reset(command, tmp_path):
    write_history(
        tmp_path / "h", nights("." * 30, "f.py::t[A]", output_tps=noisy((100, 20), (90, 10)))
    )
    assert "worse) on 2026-04-28, between c19 and c20" in command(
        "history", "trends", "--db=h", code=1
    )
    assert "has no f.py[B]" in command("history", "reset", "--db=h", "f.py[B]", code=2)
    command("history", "reset", "--db=h", "f.py::t")
    assert command("history", "trends", "--db=h") == "no alerts\n"


def test_a_shift_for_the_better_is_reported_and_fails_nothing(command, tmp_path):
    write_history(tmp_path / "h", nights("." * 20, startup_s=noisy((100, 10), (80, 10))))
    assert "better" in command("history", "trends", "--db=h")


@pytest.mark.parametrize(
    ("values", "starts"),
    [
        (noisy((100, 60)), []),
        ([0.967] * 20, []),
        ([0.967] * 10 + [0.937] * 3, [10]),
        ([0.0] * 5 + [1.0] * 5, [5]),
        ([1000.0] * 10 + [1001.0] * 10, []),
        (noisy((100, 30), (50, 2)), []),
        (noisy((100, 30), (50, 3)), [30]),
        (noisy((300, 1), (100, 30), (20, 2), (100, 30)), []),
        (noisy((100, 20), (900, 1), (100, 9), (94, 20)), [30]),
        (noisy((100, 20), (90, 20), (80, 20)), [20, 40]),
        (noisy((100, 20), (80, 20), (100, 20)), []),
        (noisy((100, 60), (80, 5), (100, 60), (94, 10)), [125]),
        ([1e99, -1e99] * 5, []),
        ([float(round(value / 3)) for value in noisy((31, 200))], []),
    ],
)
def test_only_a_step_that_lasts_and_still_stands_is_a_shift(values, starts):
    assert [shift.start for shift in standing(find_shifts(values))] == starts


@pytest.mark.parametrize(
    ("metric", "rise"),
    [
        ("ttft_ms.bs1.in8.out2", "worse"),
        ("tokens_per_s", "better"),
        ("least_headroom_gib", "better"),
        ("title", "changed"),
        ("gsm8k_latency_s", "worse"),
        ("ms_per_step", "worse"),
        ("accuracy_time", "changed"),
    ],
)
def test_a_metrics_name_tells_which_way_is_worse(metric, rise):
    assert direction(metric, Shift(0, 1, 2)) == rise


@pytest.mark.parametrize(
    ("story", "fingerprint", "expected"),
    [
        (".FF", "f1", "main already fails this way: in its last 2 runs, since c1 (2026-04-09)"),
        (".FF", "f2", "main fails too, but in another way (gpu-oom)"),
        (".F.", "f1", "main failed this way in 1 of its last 3 runs"),
        ("...", "f1", "this failure is new: main passed at c2"),
        ("", "f1", "main has no result for this test on b200"),
    ],
)
def test_a_failure_is_compared_with_main(story, fingerprint, expected):
    with open_history(None, write=True) as history:
        history.add([*nights(story), *nights(".", runner="h200"), *nights("F", runner="gb300")])
        text = describe_status_on_main(history, Series("t", "b200", "real"), fingerprint)
    assert text.startswith(expected)
    assert text.endswith("; it passes on h200")
