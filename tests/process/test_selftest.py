"""`selftest` on a stand-in machine, whose Python has no torch, so that both `ep` steps fail."""

import json
import tarfile

import pytest


@pytest.fixture
def machine(project):
    project.use_fakes(gpus=3)
    project.write("runners/box.toml", "gpus = 3\ngpu_name = 'NVIDIA H200'\nrelease_timeout_s = 0.2")
    return project


def outcomes(record):
    return {step["name"]: step["outcome"] for step in record["steps"]}


def test_nothing_starts_while_memory_is_held(machine):
    machine.write("used_gib", "30")
    output = machine.run("selftest", "--runner=box", code=3).stdout
    assert output.endswith("failed at: doctor, memory at the start\n")
    assert "GPU 0 has 30.0 GiB held" in output
    assert machine.starts() == []


def test_the_step_after_which_memory_is_held_is_named_and_the_archive_has_no_secret(machine):
    secrets = {"HF_TOKEN": "s3cret-of-the-shell", "--api-key": "s3cret-of-the-flag"}
    args = ["--engine-arg=--fault=leak", f"--engine-arg=--api-key={secrets['--api-key']}"]
    machine.write("conftest.py", "raise ImportError('the project needs more than the harness')")
    result = machine.run(
        "selftest", "--runner=box", "--json", *args, code=3, HF_TOKEN=secrets["HF_TOKEN"]
    )
    record = json.loads(result.stdout)

    assert list(outcomes(record).items())[-6:] == [
        ("TP", "passed"),
        ("memory after TP", "failed"),
        *((name, "not-run") for name in ("DP attention", "killed rank", "MTP", "stopped rank")),
    ]
    assert "needs torch" in record["steps"][2]["summary"]
    assert "--tp-size 2" in " ".join(machine.starts()[0]["argv"]).replace("=", " ")
    with tarfile.open(record["archive"]) as archive:
        files = {each.name.rpartition("/")[2]: archive.extractfile(each).read() for each in archive}
    assert {"selftest.json", "host.json", "server.log", "results.json"} <= files.keys()
    assert b"token=<hidden>" in files["server.log"]
    assert not [name for name, content in files.items() if b"s3cret" in content]


def test_one_gpu_serves_two_ranks_and_a_fault_that_could_not_be_injected_is_no_pass(project):
    project.use_fakes(gpus=1)
    result = project.run("selftest", "--runner=1-gpu-h200", "--json", code=1)
    assert "FAILED" not in result.stderr
    found = outcomes(json.loads(result.stdout))
    assert [found[name] for name in ("MTP", "killed rank", "stopped rank")] == [
        "passed",
        "failed",
        "failed",
    ]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--runner=8-gpu-gb300"], "8-gpu-gb300 is a cluster"),
        (["--runner=bx"], "did you mean box?"),
        (["--engine-python=/no/python"], "is not an executable file"),
    ],
)
def test_bad_input(machine, args, cause):
    assert cause in machine.refusal("selftest", *args)
    assert not machine.out.exists()
