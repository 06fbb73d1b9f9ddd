"""Solo mode around its rank, with a fake engine. tests/engine has the rank itself."""

import json
import shutil
import subprocess
import sys
import tomllib

import pytest

from forecasts import QWEN_30G
from sglang_files import write_launching
from support import FAKES, GENERATES

ID = "registered/test_a.py[TP4]"
FUSION = ["--flashinfer-allreduce-fusion-backend=auto"]
CHECK = "test_memory_and_step_time[TP4]"


@pytest.fixture
def h200(project):
    project.use_fakes(gpus=1)
    shutil.copy(QWEN_30G, project.root / "model/config.json")
    (project.root / "model/model.safetensors").unlink()
    project.use_fake_solo_rank()
    project.write("runners/8-gpu-h200.toml", f"args = {FUSION}")
    return project


def test_a_launch_is_measured_by_phase_and_judged_against_mains_solo_runs(h200):
    body = GENERATES + "def test_answers(server): checks.answers(server)\n"
    h200.register("Variant(tp=4, args=['--api-key=sk-hidden-key'])", body, mem_fraction=0.85)
    report = h200.run("run", "--solo").stdout
    assert list(h200.outcomes().values()) == ["passed", "passed", "skipped"]
    assert next(iter(h200.outcomes())) == CHECK
    assert "needs true weights, and this solo run has dummy ones" in report
    assert "GiB was measured, and 3.12 ± 1.67 GiB was assumed" in report
    assert "flags set: --load-format dummy" in report
    assert "on 8-gpu-h200 (mode: solo)" in report
    assert "GiB was assumed" in (h200.out / "junit.xml").read_text()
    assert "sk-hidden-key" not in (h200.out / "results.json").read_text()
    metrics = h200.results()[CHECK]["metrics"]
    wanted = {"weights_gib": 30.18, "buffers_gib": 1, "graphs_gib": 3, "context_gib": 0.77}
    assert {name: metrics[name] for name in wanted} == pytest.approx(wanted, abs=0.02)

    h200.run("history", "add", "--db=main.db", "--commit=a", "out")
    report = h200.run("run", "--solo", "--history=main.db", code=1, FAKE_GRAPHS_GIB="4").stdout
    assert "capturing graphs took 4.00 GiB, which is 1.00 GiB more than on main" in report
    assert "this failure is new" in report
    assert h200.results()[CHECK]["diagnosis"]["signature"] == "memory-check"
    assert f"moe-harness bisect --solo --runner 8-gpu-h200 '{ID}'" in report
    assert "failed only against main's history" in h200.refusal("repro", ID)
    reset = "history", "reset", "--db=main.db", ID, "--mode=real"
    assert "in the mode real" in h200.refusal(*reset)
    h200.run("run", "--failed=out", "--history=main.db")
    assert h200.attempts()[-1]["mode"] == "solo"


def test_a_step_is_judged_only_against_the_runs_of_the_same_machine(h200):
    def is_judged(**env):
        h200.start("run", "--solo", "--history=h", **env).communicate()
        return "under 5 passing solo runs" not in " ".join(h200.results()[CHECK]["notes"])

    h200.register("Variant(tp=4)", mem_fraction=0.85)
    h200.run("run", "--solo")
    for day in range(1, 6):
        h200.run("history", "add", "--db=h", "--commit=c", f"--at=2026-04-0{day}", "out")
    assert is_judged()
    assert not is_judged(FAKE_UUID="other")


def test_an_oom_is_replayed_and_tuned_away_and_a_real_run_takes_the_value(h200):
    h200.register("Variant(tp=4)")
    report = h200.run("run", "--solo", "--mem-fraction-static=0.97", code=1).stdout
    assert f"moe-harness tune '{ID}' --solo --runner 8-gpu-h200" in report
    assert h200.results()[CHECK]["diagnosis"]["category"] == "gpu-oom"
    assert json.loads(h200.run("repro", ID, "--json", code=1).stdout)["reproduced"]
    first, replay = h200.starts()
    assert replay["env"]["MOE_HARNESS_SOLO"] == first["env"]["MOE_HARNESS_SOLO"]

    (solo,) = json.loads(h200.run("tune", "--solo", "--json").stdout)["launches"]
    lock = h200.root / "runners/8-gpu-h200.lock.toml"
    document = tomllib.loads(lock.read_text())
    assert (document["format"], document["launch"][ID]["measured"]["mode"]) == (2, "solo")
    assert solo["headroom_gib"] >= solo["margin_gib"] == 3.67

    h200.env["FAKE_GPUS"] = "8"
    (h200.root / "model/model.safetensors").write_text("{}")
    script = h200.run("run", "--dry-run").stdout
    assert f"{solo['fraction']} (lock file's solo entry)" in script
    assert "tuned on one rank alone" in script
    (real,) = json.loads(h200.run("tune", "--json").stdout)["launches"]
    assert real["trials"][0]["fraction"] == solo["fraction"] != real["fraction"]
    assert "mode" not in tomllib.loads(lock.read_text())["launch"][ID]["measured"]


def test_a_patch_without_effect_or_a_module_that_is_gone_refuses_the_release(h200):
    h200.register("Variant(tp=4)")
    report = h200.run("run", "--solo", code=1, FAKE_UNUSED_PATCH="NCCL").stdout
    assert "solo mode cannot mirror this release, which never used the patch of: NCCL" in report
    h200.run("run", "--solo", f"--engine-python={sys.executable}", code=1)
    diagnosis = h200.results()[CHECK]["diagnosis"]
    assert diagnosis["category"] == "bad-config"
    assert "has no sglang.srt.distributed.device_communicators.pynccl" in diagnosis["summary"]


def test_a_launch_in_one_of_sglangs_files_is_judged_by_its_id(h200):
    body = """
        class TestIt(unittest.TestCase):
            def test_it(self):
                variant = ModelLaunchSettings("../model", 4, ["--mem-frac=0.8"], variant="TP4")
                run_combined_tests([variant], lambda model: 1 / 0)
    """
    launch = f"{write_launching(h200.root, body)}[TP4]"
    assert "in place of the file's assertions" in h200.run("run", launch, "--solo").stdout
    h200.run("history", "add", "--db=main.db", "--commit=a", "out")
    h200.run("run", launch, "--solo", "--history=main.db", code=1, FAKE_GRAPHS_GIB="4")
    (result,) = h200.results().values()
    assert result["message"].startswith("more memory: graphs_gib")
    assert (result["diagnosis"]["category"], result["metrics"]["graphs_gib"]) == ("performance", 4)


def test_a_launch_for_another_runner_or_without_a_config_costs_no_other_launch(h200):
    body = """
        class TestIt(unittest.TestCase):
            def test_it(self):
                models = {"absent": "a/b", "TP4": "../model"}
                run_combined_tests([ModelLaunchSettings(models[v], 4, variant=v) for v in models])
    """
    file = write_launching(h200.root, body)
    script = h200.run("run", file, "--solo", "--dry-run").stdout
    assert "cannot download a/b" in script
    assert "--nnodes 4" in script
    h200.run("run", file, "--solo", code=3)
    assert list(h200.outcomes().values()) == ["error", "passed"]
    report = h200.run("run", file, "--solo", "--runner=8-gpu-h100", code=5).stdout
    assert "it needs 8-gpu-h200, and not 8-gpu-h100" in report


def test_bisect_finds_the_metric_that_grew_and_its_commit(h200):
    shutil.copytree(FAKES / "engine", engine := h200.root / "engine")
    h200.env["PYTHONPATH"] = f"{engine}:{FAKES / 'nvml'}"
    h200.register("Variant(tp=4)", mem_fraction=0.85)
    git = ["git", "-C", engine, "-c", "user.name=a", "-c", "user.email=a@localhost"]
    source = engine / "sglang/solo.py"
    subprocess.run([*git, "init", "-q"], check=True)
    for subject, line in (("Begin", ""), ("Grow", "BUFFERS_GIB += 1"), ("Comment", "# later")):
        source.write_text(f"{source.read_text()}{line}\n")
        subprocess.run([*git, "add", "*.py"], check=True)
        subprocess.run([*git, "commit", "-qm", subject], check=True)
    done = h200.run("bisect", "--solo", ID, "--repo=engine", "--good=HEAD~2")
    assert "buffers_gib is worse at --bad" in done.stderr
    assert done.stdout.splitlines()[1].endswith("Grow")
