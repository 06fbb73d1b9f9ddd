"""The real csrc/ and all the code around it, with the CPU playing the GPUs (tests/fakes/cuda)."""

import json
import re
import shlex
import shutil

import pytest

from harness.runtime.provision.cpu_engine import cpu_engine_folder, install_cpu_engine
from support import FAKES, REPO, slow

pytestmark = [pytest.mark.engine, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]

SMALL = ("--tokens=40", "--hidden=384", "--experts=16", "--topk=4")


@pytest.fixture
def ep(box):
    install_cpu_engine(print)
    box.env["PYTHONPATH"] += f":{FAKES / 'cuda'}"
    box.env["MOE_HARNESS_ENGINE_PYTHON"] = str(cpu_engine_folder() / "bin/python")

    def run(task, args, code=0):
        return json.loads(box.run("ep", task, *SMALL, *args.split(), "--json", code=code).stdout)

    return run


def break_kernel(box, file, right, wrong):
    sources = shutil.copytree(REPO / "csrc", box.root / "csrc")
    text = (sources / file).read_text()
    assert right in text
    (sources / file).write_text(text.replace(right, wrong))
    box.env["FAKE_CSRC"] = str(sources)


@pytest.mark.parametrize(
    ("args", "runs"),
    [
        slow("--streams --ranks=8 --repeat=10", [35, 10]),
        ("--ranks=2,4 --repeat=10", [35, 35, 10]),
        slow("--streams --ranks=2 --tokens=1025 --hidden=128 --topk=1 --mode=bf16", [8]),
    ],
    ids=["streams", "processes", "a layout in two passes"],
)
def test_the_suite_passes(ep, args, runs):
    assert [tally["run"] for tally in ep("check", args)["tallies"]] == runs


@pytest.mark.parametrize(
    ("args", "category", "summary"),
    [
        slow(
            "--inject=missing-rank:2", "ep-timeout", "ranks 0, 1, 3 waited 2 s for rank 2 in layout"
        ),
        slow("--inject=dropped-signal:2", "ep-timeout", "rank 3 waited 2 s for rank 2 in dispatch"),
        slow(
            "--inject=dropped-signal:2:combine --mode=graph --streams", "ep-timeout", "in combine"
        ),
        ("--inject=flipped-bit:2 --streams", "accuracy", r"got token 0 of rank 2 for experts? \d"),
    ],
)
def test_a_fault_is_blamed_on_its_rank(ep, box, args, category, summary):
    outcome = ep("check", f"--ranks=4 --timeout=2 {args}", code=1)
    later = json.loads(box.run("diagnose", "--json", outcome["evidence"], code=1).stdout)
    for diagnosis in (outcome["diagnosis"], later):
        assert (diagnosis["category"], diagnosis["rank"]) == (category, 2)
        assert re.search(summary, diagnosis["summary"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "right", "wrong", "args", "summary"),
    [
        (
            "combine.cu",
            "sum.add(Channels::of(loaded[k]), weights[k]);",
            "sum.add(Channels::of(loaded[k]), weights[k]), sum = Channels::of(sum.as_bf16());",
            "--mode=bf16 --streams",
            "combined token",
        ),
        (
            "dispatch.cu",
            "= kScaleLanes / 2",
            "= kScaleLanes / 4",
            "--mode=fp8 --streams",
            "got token",
        ),
        ("layout.cu", "= histogram[local];", "= total;", "--mode=bf16 --streams", "counted"),
        (
            "signals.cu",
            "= peer < num_ranks;",
            "= false;",
            "--mode=bf16 --repeat=50",
            "wrong result",
        ),
    ],
    ids=["sums in bf16", "scales 64 channels", "miscounts", "does not wait"],
)
def test_a_broken_kernel_fails(ep, box, file, right, wrong, args, summary):
    break_kernel(box, file, right, wrong)
    assert summary in ep("check", f"--ranks=4 {args}", code=1)["diagnosis"]["summary"]


@pytest.mark.slow
def test_a_failure_ends_with_the_command_that_repeats_it(ep, box):
    args = ("--ranks=4", "--seed=7", "--inject=flipped-bit", "--timeout=20")
    first = box.run("ep", "check", *SMALL, *args, code=1).stdout
    again = box.run(*shlex.split(first.splitlines()[-1])[1:], code=1).stdout
    assert again == first.replace("attempt-1", "attempt-2")
    assert "rank 1 ran on GPU 1 (GPU-" in first
    assert "--timeout=20" in (command := first.splitlines()[-1])
    assert command in box.refusal("repro", "out/ep/check/attempt-1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "runner", "gpus"), [([], "8-gpu-h200", 3), (["--runner=1-gpu-h200"], "1-gpu-h200", 1)]
)
def test_part_of_a_box(ep, box, flags, runner, gpus):
    args = ("--ranks=3", "--tokens=5", "--hidden=128", "--mode=bf16,all-reduce", "--json", *flags)
    outcome = json.loads(box.run("ep", "check", *args, FAKE_GPUS="3").stdout)
    assert (outcome["runner"], len(set(outcome["devices"]))) == (runner, gpus)


@pytest.mark.slow
def test_a_very_slow_link_is_no_hang(ep, box):
    slow = "{\n  for (auto end = now_ns() + 200000000; !threadIdx.x && now_ns() < end;) {}\n"
    break_kernel(box, "push.cu", ") {\n", f") {slow}")
    small = "--ranks=2 --tokens=2 --hidden=128 --experts=4 --mode=all-reduce"
    pairs = ep("bench", f"{small} --stall=2 --timeout=2")["rates"]["pairs"]
    assert [pair["gbps"] < 1e-4 for pair in pairs] == [True, True]


@pytest.mark.slow
def test_bench_times_every_operation_and_pair(ep):
    rates = ep("bench", "--ranks=2 --tokens=2 --hidden=128 --experts=4")["rates"]
    assert [(rate["mode"], rate["operation"]) for rate in rates["operations"]] == [
        ("bf16", "dispatch"),
        ("bf16", "combine"),
        ("fp8", "dispatch"),
        ("low-latency", "dispatch+combine"),
        ("all-reduce", "all-reduce"),
    ]
    assert rates["operations"][0]["links"][0]["bytes"] == 2 * 256  # both tokens cross
    assert [(p["source"], p["target"], p["link"]) for p in rates["pairs"]] == [
        (0, 1, "nvlink"),
        (1, 0, "nvlink"),
    ]


@pytest.mark.slow
def test_a_missing_gpu_or_package_is_refused(ep, box):
    assert "shows 7" in box.refusal("ep", "check", "--runner=8-gpu-h200", code=3, FAKE_GPUS="7")
    assert "needs DeepEP" in box.refusal("ep", "check", "--backend=deepep")
