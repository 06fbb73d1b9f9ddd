"""`compare` finds a slowdown that a plugin plants in real SGLang."""

import json

import pytest

from support import REPO

pytestmark = [pytest.mark.engine, pytest.mark.slow]


def test_it_finds_a_planted_slowdown_in_the_decode_step(project):
    project.register("Variant(args=['--context-length=96'])")  # which keeps the replies short
    planted = [f"--after-env=PYTHONPATH={REPO / 'benchmarks/planted'}", "--after-env=PLANTED_MS=50"]
    done = project.run("compare", "registered/test_a.py[TP1]", "--json", *planted, code=1)

    found = json.loads(done.stdout)
    (decode,) = (metric for metric in found["metrics"] if metric["name"] == "decode_step_ms")
    assert (found["verdict"], found["mode"], decode["verdict"]) == ("slower", "cpu", "slower")
    assert decode["interval"][0] > 1
    assert project.held_leases() == []


def test_it_times_steps_through_a_router_and_names_a_flag_that_sglang_refuses(
    project, private_network
):
    model = "Model(TINY_MOE, args=['--context-length=96'])"
    project.register("Disaggregated(prefill=Variant(), decode=Variant())", model=model)
    args = ["registered/test_a.py", "--json", "--after-arg=--no-such-flag"]
    found = json.loads(project.run("compare", *args, code=1).stdout)

    assert (found["verdict"], found["diagnosis"]["category"]) == ("failed", "bad-config")
    assert found["starts"][0]["metrics"]["decode_step_ms"] > 0
