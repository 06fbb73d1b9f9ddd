"""A disaggregated launch from the command line, with a fake engine and a fake router."""

import json
import shutil
import signal

import psutil
import pytest

from forecasts import QWEN_30G
from sglang_files import write_launching
from support import FAKES, WAITS, descendants, is_running, wait_until, write_model

LAUNCH = "registered/test_a.py[PD]"


def pair(prefill="", decode=""):
    return f"Disaggregated(prefill=Variant({prefill}), decode=Variant({decode}), name='PD')"


def starts_by_role(project):
    starts = project.starts()
    return {s["argv"][s["argv"].index("--disaggregation-mode") + 1]: s for s in starts}


def attempts_by_role(project):
    return {attempt["role"]: attempt for attempt in project.attempts()}


def only_diagnosis(project):
    (result,) = project.results().values()
    return result["diagnosis"]


def test_each_role_has_its_own_gpus_fraction_and_evidence(box):
    box.register(pair("tp=4, mem_fraction=0.7", "tp=4, dp=4, mem_fraction=0.8"))
    report = box.run("run").stdout

    starts, attempts = starts_by_role(box), attempts_by_role(box)
    assert (starts["prefill"]["gpus"], starts["decode"]["gpus"]) == ("0,1,2,3", "4,5,6,7")
    assert "prefill 0.7 (test), decode 0.8 (test)" in report
    assert attempts[None]["roles"] == ["prefill", "decode", "router"]
    assert {attempt["state"] for attempt in attempts.values()} == {"stopped"}
    for role in ("prefill", "decode"):
        folder = box.out / attempts[role]["folder"]
        assert f"'{role}'" in (folder / "server.log").read_text()
        assert (folder / "nvml.csv").exists()
    junit = (box.out / "junit.xml").read_text()
    assert "metric:ttft_ms" in junit
    assert "test_a.py[PD.decode]" in junit  # its memory, for the history
    assert not box.held_leases()


def test_a_list_gives_several_servers_with_their_own_ports(box):
    box.register("Disaggregated(prefill=[Variant(tp=2)] * 2, decode=Variant(tp=4))")
    box.run("run")
    assert box.outcomes() == {"test_generates[P-2xTP2_D-TP4]": "passed"}
    assert {start["gpus"] for start in box.starts()} == {"0,1", "2,3", "4,5,6,7"}
    assert len({start["port"] for start in box.starts()}) == 3
    assert attempts_by_role(box).keys() == {None, "prefill1", "prefill2", "decode", "router"}


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
@pytest.mark.parametrize("role", ["prefill", "decode", "router"])
def test_a_lost_role_is_named_and_ends_the_others(box, role, fault):
    box.register(pair(*["tp=2, args=['--with-ranks']"] * 2), WAITS)
    harness = box.start("run")
    box.wait_for_servers(1, harness)
    family = descendants(harness)
    if role == "router":
        (victim,) = [p for p in family if "sglang_router.launch_router" in p.cmdline()]
    else:
        ranks = psutil.Process(starts_by_role(box)[role]["pid"]).children()
        (victim,) = [rank for rank in ranks if rank.cmdline()[0].endswith("TP1")]
    victim.send_signal(fault)
    report = box.finish(harness, code=1).stdout

    rank = None if role == "router" else 1
    later = json.loads(
        box.run("diagnose", "--json", box.out / box.attempts()[0]["folder"], code=1).stdout
    )
    for diagnosis in (only_diagnosis(box), later):
        assert (diagnosis["role"], diagnosis["rank"]) == (role, rank)
    assert f"while serving on 8-gpu-h200, {role}" in report
    failed = {name for name, each in attempts_by_role(box).items() if each["state"] == "failed"}
    assert failed == {None, role}
    assert not any(map(is_running, family))
    assert not box.held_leases()


def test_a_role_that_fails_to_start_ends_one_that_is_still_loading(box):
    box.register(pair("args=['--fault=endless-load']", "args=['--fault=crash-and-stay']"))
    report = box.run("run", code=1).stdout

    assert "gpu-oom during start-up (loading weights) on 8-gpu-h200, decode" in report
    assert "moe-harness tune 'registered/test_a.py[PD.decode]'" in report
    attempts = attempts_by_role(box)
    assert attempts["decode"]["memory"]["outcome"] == "oom"
    assert attempts["prefill"]["memory"]["outcome"] is None


def test_a_role_that_waits_for_a_slow_one_is_not_taken_for_stalled(box):
    box.register(pair("", "args=['--fault=long-load']"))
    box.run("run", "--stall=1.5")


def test_a_launch_is_not_ready_until_a_token_has_come_through(box):
    box.register(pair("", "args=['--fault=no-transfer']"))
    report = box.run("run", code=1).stdout
    diagnosis = only_diagnosis(box)
    assert (diagnosis["category"], diagnosis["role"]) == ("kv-transfer", "decode")
    assert "during start-up (first transfer)" in report


def test_a_first_transfer_that_hangs_fails_although_each_server_answers(box):
    box.register(pair("", "args=['--fault=stuck-transfer']"))
    report = box.run("run", "--stall=2", code=1).stdout
    assert only_diagnosis(box)["category"] == "kv-transfer"
    assert "no token came through the router" in report


def test_a_hung_server_gets_the_verdict_and_not_the_router(box):
    box.register(pair(), "def test_hangs(server):\n    server.generate('freeze')\n")
    box.run("run", "--stall=3", code=1)
    diagnosis = only_diagnosis(box)
    assert (diagnosis["category"], diagnosis["role"]) == ("stall", "decode")


def test_a_silent_request_may_outlast_the_stall_time(box):
    box.register(pair(), "def test_thinks(server):\n    server.generate('ponder')\n")
    box.run("run", "--stall=2")


def test_a_killed_harness_leaves_no_role_behind(box):
    box.register(pair(), WAITS)
    harness = box.start("run")
    box.wait_for_servers(1, harness)
    family = descendants(harness)
    harness.kill()
    wait_until(lambda: not any(map(is_running, family)) and not box.held_leases())


def test_repro_replays_all_the_roles_and_the_tests(box):
    box.register(
        pair("tp=2", "tp=4, dp=4, env={'UCX_TLS': 'rc,cuda_copy'}"),
        "def test_oom(server):\n    server.generate('oom')\n",
    )
    box.run("run", code=1)
    folder = box.out / box.attempts()[0]["folder"]
    assert "reproduced: the same fingerprint" in box.run("repro", folder, code=1).stdout
    assert sorted(start["gpus"] for start in box.starts()[2:]) == ["0,1", "2,3,4,5"]

    alone = box.run("repro", "registered/test_a.py[PD.decode]", "--dry-run").stdout
    assert alone.count("sglang.launch_server") == 1
    assert "UCX_TLS=rc,cuda_copy" in alone.partition("sglang.launch_server")[0]
    assert "cannot be replayed alone" in box.refusal("repro", folder / "router")


def test_tune_locks_each_role_and_a_run_uses_both_entries(box):
    shutil.copy(QWEN_30G, box.root / "model/config.json")
    box.env["FAKE_FREE_GIB"] = "139.13"
    box.register(pair())
    one = json.loads(box.run("tune", "--json", "registered/test_a.py[PD.decode]").stdout)
    assert len(one["launches"]) == 1
    box.run("tune", LAUNCH)
    box.run("run")
    attempts = attempts_by_role(box)
    assert {attempts[role]["fraction"]["source"] for role in ("prefill", "decode")} == {"lock file"}
    assert "orphaned-lock" not in box.run("audit").stdout


def test_only_a_whole_launch_needs_the_router(box):
    shutil.copy(QWEN_30G, box.root / "model/config.json")
    engine = box.root / "engine"
    shutil.copytree(FAKES / "engine", engine, ignore=shutil.ignore_patterns("sglang_router"))
    box.env |= {"FAKE_FREE_GIB": "139.13", "PYTHONPATH": f"{engine}:{FAKES / 'nvml'}"}
    box.register(pair())
    assert "needs sglang-router, which" in box.run("run", code=1).stdout
    assert not box.starts()
    box.run("tune", "registered/test_a.py[PD.decode]")


def test_solo_mode_runs_one_role_at_a_time(h200):
    h200.use_fake_solo_rank()
    h200.runners = ["8-gpu-h200"]
    h200.register(pair("tp=4, args=['--disaggregation-ib-device=mlx5_0']", "tp=4"))
    h200.run("run", "--solo", "--runner=8-gpu-h200", LAUNCH)
    assert "mlx5_0" not in h200.starts()[0]["argv"]
    assert h200.outcomes() == {
        "test_memory_and_step_time[PD.prefill]": "passed",
        "test_generates[PD.prefill]": "skipped",
        "test_memory_and_step_time[PD.decode]": "passed",
        "test_generates[PD.decode]": "skipped",
    }


def test_list_and_audit_show_each_role(box):
    box.model = "'deepseek-ai/DeepSeek-V3'"
    box.register(pair("tp=4", "tp=4"))
    listed = json.loads(box.run("list", "--launches", "--json").stdout)
    assert [entry["id"] for entry in listed["tests"]] == [LAUNCH]
    assert [(each["role"], each["gpus"]) for each in listed["launches"]] == [
        ("prefill", 4),
        ("decode", 4),
    ]
    report = box.run("audit", code=1).stdout  # 640 GiB of weights do not fit on four H200s
    assert "[PD.prefill] on 8-gpu-h200: oom" in report
    assert "[PD.decode] on 8-gpu-h200: oom" in report


def test_a_missing_transfer_package_is_named_before_any_start(box):
    box.register("Disaggregated(prefill=Variant(), decode=Variant(), transfer='nixl')")
    assert "a disaggregated server needs nixl" in box.run("run", code=1).stdout
    assert not box.starts()


@pytest.mark.parametrize(
    ("variant", "complaint"),
    [
        (pair("tp=8", "tp=4"), "needs 8 + 4 GPUs, and 8-gpu-h200 has 8"),
        (pair("args=['--disaggregation-mode=decode']"), "Disaggregated sets it"),
        (pair("", "pp=2, mtp=MTP()"), "pp with MTP only in a prefill server"),
        (pair("runners=['cpu']"), "give runners= to Disaggregated"),
        (pair("mem_fraction={'8-gpu-h2000': 0.8}"), "no runner profile is named 8-gpu-h2000"),
        ("Disaggregated(prefill=[], decode=Variant())", "prefill takes a Variant or a list"),
        ("Disaggregated(prefill=Variant(), decode=4)", "decode takes a Variant or a list"),
        ("Disaggregated(prefill=Variant(), decode=Variant(), transfer='nixel')", "nixl"),
        (f"{pair()}, Variant(name='PD.decode')", "two variants are named PD.decode"),
        ("Variant(pp=8, tp=2)", "needs 16 GPUs"),
        ("Variant(args=['--pp-size=2'])", "use Variant(pp=)"),
    ],
)
def test_what_cannot_work_is_refused(box, variant, complaint):
    box.register(variant)
    assert complaint in box.refusal("run")


def test_options_cannot_ask_for_what_would_fail_either(box):
    box.register(pair("pp=2, mtp=MTP()"))
    box.run("run", "--dry-run")
    assert "cannot combine pp with MTP" in box.refusal("run", "--engine-version=0.5.17")
    assert "sets it" in box.refusal("run", "--engine-arg=--disaggregation-mode=decode")


def test_a_running_router_serves_only_the_variant_that_it_is(box):
    box.register(pair(), WAITS)
    harness = box.start("run", "--out=first")
    box.wait_for_servers(1, harness)
    (waiting,) = box.root.glob("waiting-*")
    other = "Disaggregated(prefill=Variant(), decode=Variant(), transfer='nixl', name='NIXL')"
    file = box.register(f"{pair()}, {other}, Variant()", name="test_b")
    box.run("run", file, f"--server-url=127.0.0.1:{waiting.name.removeprefix('waiting-')}")
    assert list(box.outcomes().values()) == ["passed", "skipped", "skipped"]
    box.write("go", "")
    box.finish(harness)


def test_stages_take_a_gpu_each(box):
    box.register("Variant(tp=2, pp=2)")
    box.run("run")
    (start,) = box.starts()
    assert box.outcomes() == {"test_generates[TP2+PP2]": "passed"}
    assert start["gpus"] == "0,1,2,3"
    assert "--pp-size 2" in " ".join(start["argv"])


def test_a_draft_is_found_before_the_start_and_prefetched(box):
    box.register("Variant(mtp=MTP(draft='./draft', algorithm='EAGLE3'))")
    assert "draft does not exist" in box.run("run", code=1).stdout
    assert not box.starts()

    draft = write_model(box.root / "draft")
    assert f"./draft  {draft}" in box.run("prefetch").stdout
    box.run("run")
    argv = " ".join(box.starts()[0]["argv"])
    assert f"--speculative-draft-model-path {draft}" in argv
    assert "--speculative-algorithm EAGLE3" in argv
    replay = box.run("repro", "registered/test_a.py[TP1+MTP]", "--dry-run").stdout
    command = next(line for line in replay.splitlines() if "sglang.launch_server" in line)
    assert f"--speculative-draft-model-path {draft}" in command
    assert "--speculative-algorithm EAGLE3" in command


def test_the_roles_in_one_of_sglangs_files_run_solo_and_one_without_its_package_fails_alone(h200):
    body = """
        class TestPd(unittest.TestCase):
            def test_it(self):
                role = ["--disaggregation-ib-device=mlx5_0", "--disaggregation-mode"]
                popen_launch_server("../model", other_args=[*role, "prefill"])

        class TestNixl(unittest.TestCase):
            def test_it(self):
                role = ["--disaggregation-transfer-backend=nixl", "--disaggregation-mode=decode"]
                popen_launch_server("../model", other_args=role)
    """
    h200.use_fake_solo_rank()
    file = write_launching(h200.root, body)
    h200.run("run", file, "--solo", "--runner=8-gpu-h200", "--continue-on-error", code=1)
    by_outcome = {result["outcome"]: result for result in h200.results().values()}
    assert "needs nixl" in by_outcome["failed"]["message"]
    assert "prefill_step_ms" in by_outcome["passed"]["metrics"]
    assert "mlx5_0" not in h200.starts()[0]["argv"]


def test_mooncakes_settings_are_recorded_and_those_of_minios_client_are_not(box):
    box.register(pair())
    box.run("run", MC_GID_INDEX="3", MC_ENC_C="store/bucket=c2VjcmV0IG9mIE1pbklP")
    variables = json.loads(next(box.out.rglob("decode/environment.json")).read_text())["variables"]
    assert (variables["MC_GID_INDEX"], variables["MC_ENC_C"]) == ("3", "<not recorded>")
