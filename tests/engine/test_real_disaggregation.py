"""Prefill and decode apart, on real SGLang with a real Mooncake transfer, and pipeline stages."""

import json
import shutil
import signal
from contextlib import suppress

import psutil
import pytest

from harness.engines.command import CPU_ENGINE_ENV
from harness.runtime.provision.cpu_engine import cpu_engine_folder, with_shim
from harness.runtime.provision.tiny_moe import make_tiny_moe
from support import FAKES, SAME_TOKENS, descendants, is_running, slow

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("private_network")]

START_S = 1200
PAIR = "Disaggregated(prefill=Variant(), decode=Variant(), name='PD')"
PARITY = "def test_parity(server):\n    checks.parity(server)\n"
# It sends nothing, so only the watchdog can notice.
ONLY_WAITS = """
def test_blocked(server):
    Path("waiting-1").touch()
    time.sleep(600)
"""


def process_of(harness, role, title):
    """A role's launcher, or the process of that title under it."""
    word = "sglang::router" if role == "router" else role
    for launcher in descendants(harness):
        with suppress(psutil.Error):
            if word in launcher.cmdline() and not title:
                return launcher
            if word in launcher.cmdline():
                return next(p for p in launcher.children(True) if title in p.cmdline()[0])
    raise AssertionError(f"no process of {role}")


@pytest.mark.slow
def test_a_corrupted_transfer_fails_parity_and_a_sound_one_passes(project):
    env = {"PYTHONPATH": str(FAKES / "corrupt_transfer")}
    corrupted = f"Disaggregated(prefill=Variant(env={env}), decode=Variant(), name='corrupted')"
    project.register(f"{corrupted}, Variant(), {PAIR}", PARITY)
    project.run("run", "--runner=cpu", code=1)

    results = project.results()
    assert results["test_parity[PD]"]["outcome"] == "passed"
    assert results["test_parity[corrupted]"]["diagnosis"]["signature"] == "parity-check"


@pytest.mark.parametrize(
    ("role", "title", "fault"),
    [
        slow("prefill", "scheduler", signal.SIGKILL),
        slow("decode", "scheduler", signal.SIGKILL),
        slow("router", None, signal.SIGKILL),
        slow("prefill", "scheduler", signal.SIGSTOP),
        slow("decode", "scheduler", signal.SIGSTOP),
        slow("router", None, signal.SIGSTOP),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_lost_role_is_named(project, private_network, role, title, fault):
    project.register(PAIR, ONLY_WAITS)
    harness = project.start("run", "--runner=cpu")
    project.wait_for_servers(1, harness, timeout_s=START_S)
    family = descendants(harness)
    assert private_network.listening_ports()
    process_of(harness, role, title).send_signal(fault)
    project.finish(harness, code=1)

    (result,) = project.results().values()
    expected = ("rank-died" if fault == signal.SIGKILL else "stall", role, 0 if title else None)
    for diagnosis in (
        result["diagnosis"],
        json.loads(
            project.run("diagnose", "--json", project.out / result["attempt"], code=1).stdout
        ),
    ):
        assert (diagnosis["category"], diagnosis["role"], diagnosis["rank"]) == expected
    assert not any(map(is_running, family))
    assert not private_network.listening_ports()
    assert not project.held_leases()


@pytest.mark.slow
@pytest.mark.parametrize(
    "variant",
    [
        "Disaggregated(prefill=Variant(pp=2), decode=Variant(tp=2, dp=2))",
        "Disaggregated(prefill=[Variant(mtp=MTP(2))] * 2, decode=Variant(mtp=MTP(2)))",
        "Variant(pp=2)",
    ],
    ids=["stages and DP attention", "two prefill servers and MTP", "stages"],
)
def test_other_layouts_give_the_same_tokens(project, variant):
    project.register(variant, SAME_TOKENS)
    project.run("run", "--runner=cpu")


@pytest.mark.slow
def test_a_killed_stage_is_named(project):
    project.register("Variant(pp=2)", ONLY_WAITS)
    harness = project.start("run", "--runner=cpu")
    project.wait_for_servers(1, harness, timeout_s=START_S)
    process_of(harness, "sglang.launch_server", "scheduler_PP1").kill()
    project.finish(harness, code=1)
    (result,) = project.results().values()
    assert (result["diagnosis"]["rank"], result["diagnosis"]["rank_label"]) == (1, "PP1")


@pytest.mark.slow
def test_a_separate_draft_is_used(project):
    env = CPU_ENGINE_ENV | {"PYTHONPATH": with_shim("")}
    tiny = make_tiny_moe(cpu_engine_folder() / "bin/python", env, print)
    draft = shutil.copytree(tiny, project.root / "draft")
    project.register("Variant(mtp=MTP(2, draft='./draft'))", SAME_TOKENS)
    project.run("run", "--runner=cpu")
    assert str(draft) in next(project.out.rglob("server.log")).read_text()


@pytest.mark.slow
def test_solo_mode_judges_each_role_by_its_own_step(project):
    project.register("Disaggregated(prefill=Variant(tp=2), decode=Variant(tp=2, dp=2), name='PD')")
    project.run("run", "--runner=cpu", "--solo")
    results = project.results()
    for role in ("prefill", "decode"):
        metrics = results[f"test_memory_and_step_time[PD.{role}]"]["metrics"]
        assert metrics.keys() == {f"{role}_step_ms", "kv_tokens"}
        assert results[f"test_generates[PD.{role}]"]["outcome"] == "skipped"


@pytest.mark.slow
def test_a_rehearsal_gives_both_roles_one_model(project):
    project.model, project.runners = "'deepseek-ai/DeepSeek-V3'", ["8-gpu-h200"]
    project.register(PAIR)
    project.run("run", "--runner=cpu", "--rehearse")
    assert project.outcomes() == {"test_generates[PD]": "passed"}
