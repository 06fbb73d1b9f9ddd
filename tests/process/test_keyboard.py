"""`list`, `prefetch` and the options for work at the keyboard."""

import json
import shlex
import signal

import psutil
import pytest

from support import REPO, Project


def test_list_describes_each_launch(box):
    variants = "Variant(), Variant(tp=8, runners=['8-gpu-b200'])"
    runners = ["8-gpu-h200", "8-gpu-b200"]
    body = "print('noise')\ndef test_a(server): pass\ndef test_b(server): pass"
    box.register(variants, body, runners=runners, est_time={"8-gpu-h200": 5, "default": 9})
    everything = json.loads(box.run("list", "--json").stdout)["tests"]
    (on_h200,) = json.loads(box.run("list", "--json", "--runner=8-gpu-h200").stdout)["tests"]

    assert [
        (t["id"], t["variant"], t["suite"], t["est_time"], t["disabled"]) for t in everything
    ] == [
        ("registered/test_a.py[TP1]", "TP1", "nightly", 9, None),
        ("registered/test_a.py[TP8]", "TP8", "nightly", 9, None),
    ]
    assert (on_h200["est_time"], len(on_h200["items"])) == (5, 2)
    assert "did you mean nightly?" in box.refusal("list", "--suite=nighty", code=5)


@pytest.mark.parametrize(
    ("runner", "launches"),
    [("8-gpu-h200", 11), ("8-gpu-b200", 8), ("8-gpu-gb300", 5), ("4-gpu-gb300", 6)],
)
def test_every_registered_test_of_this_project_can_be_planned(runner, launches):
    script = Project(REPO).run("run", "--dry-run", "--runner", runner).stdout
    assert script.count("-m sglang.launch_server") == launches


def test_a_dry_run_prints_the_command_that_a_real_run_starts(box):
    box.register("""Variant(tp=2, args=["--note=it's $(here)"])""")
    args = ("run", "--engine-arg", "--enable-metrics", "--engine-arg=--page-size 4", "-n", "2")
    (line,) = [x for x in box.run(*args, "--dry-run").stdout.splitlines() if x and x[0] != "#"]
    assert (box.starts(), box.out.exists()) == ([], False)
    box.run(*args)

    words, (start,) = shlex.split(line), box.starts()
    printed = words[words.index("sglang.launch_server") + 1 :]
    assert printed[: printed.index("--port")] == start["argv"][: start["argv"].index("--port")]
    assert {"it's $(here)", "--enable-metrics", "4", "CUDA_VISIBLE_DEVICES=0,1"} <= set(words)


def test_a_kept_server_can_be_tested_by_url_until_ctrl_c(box):
    box.register("Variant(tp=2), Variant(tp=4)")
    keeper = box.start("run", "--keep-server", "--variant=TP2", "--out=kept")
    line = next(line for line in keeper.stderr if "still serving" in line)
    url = line.split()[-4].rstrip(";")
    box.run("run", "--server-url", url, FAKE_GPUS="0")
    keeper.send_signal(signal.SIGINT)
    box.finish(keeper)

    assert box.outcomes() == {"test_generates[TP2]": "passed", "test_generates[TP4]": "skipped"}
    assert (len(box.starts()), box.held_leases()) == (1, [])
    assert "Connection refused" in box.refusal("run", "--server-url", url)


def test_ending_a_kept_server_by_hand_leaves_the_verdict(box):
    box.register()
    keeper = box.start("run", "--keep-server")
    next(line for line in keeper.stderr if "still serving" in line)
    psutil.Process(box.starts()[0]["pid"]).kill()
    box.finish(keeper)
    assert box.outcomes() == {"test_generates[TP1]": "passed"}


@pytest.mark.hub
def test_prefetch_downloads_a_pinned_model_that_then_needs_no_network(box):
    online = {"HF_HUB_OFFLINE": "0"}
    box.register(model="Model('sentence-transformers/all-MiniLM-L6-v2', revision='main')")
    folder = box.run("prefetch", "--suite=nightly", **online).stdout.split()[-1]
    box.run("run")

    assert folder in box.starts()[0]["argv"]
    assert box.attempts()[0]["revision"] == folder.rpartition("/")[2]
    assert not list((box.root / "hf").rglob("pytorch_model.bin"))
