"""The project that `init` makes works at once, on fake GPUs with the fake engine."""

import json
import shutil
import subprocess

import pytest
from msgspec.structs import asdict

from harness.core.runner import load_runners
from sglang_files import write_theirs
from support import FAKES, slow

H200, A100, L40S = "NVIDIA H200:143771", "NVIDIA A100-SXM4-80GB:81920", "NVIDIA L40S:46068"
# The fake NVML, with a card of its own in each slot.
NVML = """
def nvmlDeviceGetName(index):
    return os.environ["FAKE_CARDS"].split(",")[index].partition(":")[0]

def nvmlDeviceGetCudaComputeCapability(index):
    return (8, 9) if "L40S" in nvmlDeviceGetName(index) else (8, 0)
"""


@pytest.fixture
def machine(project):
    """An empty folder on a machine with those cards."""

    def equip(cards):
        project.use_fakes(gpus=len(cards))
        nvml = project.write("nvml/pynvml.py", (FAKES / "nvml/pynvml.py").read_text() + NVML)
        project.env["PYTHONPATH"] = f"{FAKES / 'engine'}:{nvml.parent}"
        project.env |= {"FAKE_CARD": cards[-1], "FAKE_CARDS": ",".join(cards)}
        project.root = project.root / "project"
        project.root.mkdir()
        project.out = project.root / "out"
        return project

    return equip


def init(project):
    return json.loads(project.run("init", "--json").stdout)


def assert_passed_on(project, runner):
    run = json.loads((project.out / "results.json").read_text())
    assert (run["runner"], [r["outcome"] for r in run["results"]]) == (runner, ["passed"] * 2)


@pytest.mark.parametrize(
    ("cards", "runner"),
    [
        ([L40S, A100, A100], "2-gpu-a100-sxm4-80gb"),
        slow([H200] * 8, "8-gpu-h200"),
        slow([H200] * 3, "3-gpu-h200"),
        slow([A100] * 8, "8-gpu-a100-sxm4-80gb"),
        slow([L40S], "1-gpu-l40s"),
        slow([L40S, H200], "1-gpu-h200"),
        slow(["NVIDIA GB300:284208"] * 8, "8-gpu-gb300-2"),
    ],
)
def test_the_commands_that_it_prints_pass_on_the_profile_that_it_wrote(machine, cards, runner):
    project = machine(cards)
    outcome = init(project)
    assert (outcome["runner"], outcome["next"][-1]) == (runner, "moe-harness run")
    assert f"runners/{runner}.toml" in outcome["written"]
    script = "\n".join(
        [f'PATH="{project.bin}:$PATH"', *outcome["next"], "moe-harness audit --strict"]
    )
    shell = {"cwd": project.root, "env": project.env, "capture_output": True, "text": True}
    done = subprocess.run(["bash", "-ec", script], **shell)
    assert done.returncode == 0, done.stdout + done.stderr
    assert_passed_on(project, runner)
    assert init(project)["written"] == []


def test_a_shipped_profile_loses_nothing_and_plain_pytest_passes(machine, tmp_path):
    project = machine([H200] * 8)
    init(project)
    assert load_runners(project.root) == load_runners(tmp_path)
    project.run(program="pytest")
    assert_passed_on(project, "8-gpu-h200")


def test_an_unknown_card_is_described_as_nvml_reports_it(machine):
    project = machine([L40S] * 2)
    init(project)
    runner = asdict(load_runners(project.root)["2-gpu-l40s"])
    facts = {"gpus": 2, "gpu_name": "NVIDIA L40S", "gpu_memory_mib": 46068}
    assert runner == runner | facts | {"compute_capability": 8.9}


def test_a_machine_between_two_profiles_gets_its_own_unless_the_smaller_is_in_use(machine):
    project = machine([H200] * 4)
    project.write("runners/1-gpu-h200.lock.toml", "format = 1\n")
    outcome = init(project)
    assert outcome["runner"] == "1-gpu-h200"
    assert outcome["notes"] == ["1-gpu-h200 describes 1 of this machine's 4 GPUs."]

    for folder in ("runners", "registered"):
        shutil.rmtree(project.root / folder)
    assert init(project)["runner"] == "4-gpu-h200"
    runners = load_runners(project.root)
    assert runners["4-gpu-h200"].nvlink_gbps == runners["8-gpu-h200"].nvlink_gbps


def test_a_broken_driver_is_not_taken_for_a_machine_without_gpus(machine):
    project = machine([H200])
    assert "NVML failed" in project.refusal("init", code=3, FAKE_GPUS="broken")
    assert list(project.root.iterdir()) == []


def test_in_an_sglang_checkout_the_example_and_its_own_files_run(machine):
    project = machine([A100])
    project.write("test/run_suite.py", "")
    write_theirs(project.root, "test_b.py", 'register_cuda_ci(5, "theirs")')
    init(project)
    project.run("run")
    assert list(project.outcomes().values()) == ["passed"] * 3
