"""`run` and plain pytest, from registration to report."""

import json

import pytest

from support import GENERATES

THREE_TESTS = """
    def test_one(server): checks.generates(server)

    class TestMore:
        @pytest.mark.parametrize("n", [1, 2])
        def test_two(self, server, n): checks.generates(server, n)
"""


@pytest.mark.parametrize(
    ("program", "args"),
    [
        ("moe-harness", ["run"]),
        ("pytest", ["registered", "-n2"]),
        ("pytest", ["registered", "-n2", "--dist=loadscope"]),
    ],
)
def test_each_variant_starts_once(box, program, args):
    box.register("Variant(tp=2), Variant(tp=4, dp=2, name='a-b'), Variant(tp=8)", THREE_TESTS)
    result = box.run(*args, program=program)

    assert sorted(len(start["gpus"].split(",")) for start in box.starts()) == [2, 4, 8]
    assert list(box.outcomes().values()) == ["passed"] * 9
    assert (box.junit().tests, box.junit().failures, box.junit().errors) == (9, 0, 0)
    assert "test_a.py[a-b]  loading weights" in result.stderr
    assert "9 passed on 8-gpu-h200 (mode: real)" in result.stdout
    assert sorted(path.name for path in box.out.iterdir()) == [
        "junit.xml",
        "registered",
        "results.json",
    ]


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_failed_start_fails_its_variant_and_is_not_repeated(box, workers):
    box.register("Variant(name='bad', args=['--fault=crash']), Variant()", THREE_TESTS)
    result = box.run("run", "-n", workers, code=1)

    failed = [r for r in box.results().values() if r["outcome"] == "failed"]
    assert [r["launch"] for r in failed] == ["registered/test_a.py[bad]"] * 3
    assert all("ValueError: no such kernel" in r["details"] for r in failed)
    assert result.stdout.count("unknown during start-up") == 1
    assert len(box.starts()) == 2


@pytest.mark.parametrize(
    ("error", "category", "rank"),
    [
        ("no such chat template", "unknown", None),
        ("Rank 2 scheduler died during initialization (exit code: -9).", "rank-died", 2),
    ],
)
def test_processes_that_a_failing_launcher_kills_are_not_blamed(box, error, category, rank):
    box.env["FAKE_ERROR"] = error
    box.register("Variant(tp=2, args=['--with-ranks', '--fault=gives-up'])")
    box.run("run", code=1)

    (result,) = box.results().values()
    assert (result["diagnosis"]["category"], result["diagnosis"]["rank"]) == (category, rank)
    assert error in result["details"]
    assert box.attempts()[0]["suspects"] == []


def test_ready_means_a_token_and_does_not_need_the_ready_line(box):
    faults = ("quiet", "mute", "slow")
    box.register(", ".join(f"Variant(name='{f}', args=['--fault={f}'])" for f in faults))
    box.run("run", "--variant=quiet")
    box.run("run", "--variant=mute", "--variant=slow", "--start-timeout=1", code=1)

    assert "returned no token" in box.results()["test_generates[mute]"]["details"]
    assert "not ready in 1 s (loading weights)" in box.results()["test_generates[slow]"]["details"]


def test_a_server_that_dies_fails_its_remaining_tests_with_the_cause(box):
    box.register(body="def test_kill(server): server.generate('die')\ndef test_next(server): pass")
    box.run("run", code=1)

    assert ["told to die" in r["details"] for r in box.results().values()] == [True, True]
    assert [attempt["state"] for attempt in box.attempts()] == ["failed"]


def test_evidence_is_complete_and_holds_no_secret(box):
    body = """
        def test_leaks(server):
            import os
            checks.generates(server)
            print(os.environ["MY_SECRET"])
            assert os.environ["MY_SECRET"] == ""
    """
    box.register("Variant(tp=2, args=['--api-key=sesame-1'], env={'MINE': 'x'})", body)
    env = {"HF_TOKEN": "hf_sesame2", "MY_SECRET": "sesame3", "ODD": "sesame4", "NCCL_DEBUG": "WARN"}
    result = box.run("run", code=1, **env)

    folder = box.out / "registered/test_a/TP2/attempt-1"
    assert {path.name for path in folder.iterdir()} >= {
        "attempt.json",
        "command.sh",
        "environment.json",
        "versions.json",
        "server.log",
        "nvml.csv",
    }
    environment = json.loads((folder / "environment.json").read_text())["variables"]
    assert [environment[name] for name in ("MINE", "NCCL_DEBUG")] == ["x", "WARN"]
    assert json.loads((folder / "versions.json").read_text())["engine"]["sglang"] == "1.0.1"
    assert (folder / "nvml.csv").read_text().splitlines()[1].endswith(",0,512,143259")
    assert "assert '<hidden>' == ''" in result.stdout
    written = [path.read_text() for path in box.out.rglob("*") if path.is_file()]
    assert not any("sesame" in text for text in [*written, result.stdout, result.stderr])


def test_other_hardware_is_skipped_and_that_is_no_success(box):
    box.register(runners=["8-gpu-b200"])
    box.register(name="test_b", runners=["1-gpu-h200"])
    box.register(name="test_c", disabled="see issue 7")
    box.write("tests/conftest.py", "import what_only_the_projects_other_tests_need")
    result = box.run("run", code=5)

    assert "needs 8-gpu-b200, and this is 8-gpu-h200; try --rehearse" in result.stdout
    assert "try --runner 1-gpu-h200" in result.stdout
    assert "disabled: see issue 7" in result.stdout
    assert (box.junit().skipped, box.starts()) == (3, [])


def test_selection_by_launch_id_test_id_and_suite(box):
    box.register("Variant(), Variant(tp=2), Variant(tp=4)", THREE_TESTS)
    box.register(name="test_b", suite="other")
    box.write("registered/test_plain.py", "def test_plain(): assert False")
    ids = ["registered/test_a.py[TP2]", "registered/test_a.py::test_one[TP4]"]
    box.run("run", *ids, "--suite=nightly", "registered/test_b.py", "registered/test_plain.py")

    assert set(box.outcomes()) == {
        "test_one[TP2]",
        "test_two[TP2-1]",
        "test_two[TP2-2]",
        "test_one[TP4]",
    }


def test_only_visible_gpus_are_used(box):
    box.register("Variant()", runners=["1-gpu-h200"])
    box.run("run", CUDA_VISIBLE_DEVICES="5,6")
    assert [start["gpus"] for start in box.starts()] == ["5"]


def test_on_one_gpu_dp_attentions_first_launcher_waits_for_the_others_to_check_its_ports(box):
    box.register("Variant(tp=2, dp=2)")
    box.run("run", "--rehearse", FAKE_GPUS="1", FAKE_FAULT="late-peers")
    assert [start["argv"][-1] for start in box.starts()] == ["1", "0"]  # --node-rank


def test_a_launcher_that_fails_before_the_first_has_started_is_diagnosed(box):
    box.register("Variant(tp=2, dp=2, args=['--once'])")  # it needs a value
    box.run("run", "--rehearse", FAKE_GPUS="1", code=1)
    assert box.attempts()[0]["diagnosis"]["category"] == "bad-config"


def test_a_rehearsal_lists_substitutions_and_skips_what_needs_weights(box):
    body = GENERATES + "def test_answers(server): checks.answers(server)"
    box.register("Variant(tp=4)", body, model="Model('deepseek-ai/DeepSeek-V3')")
    result = box.run("run", "--rehearse", FAKE_GPUS="1")

    assert box.outcomes() == {"test_generates[TP4]": "passed", "test_answers[TP4]": "skipped"}
    assert "needs true weights" in result.stdout
    assert "num_hidden_layers 61 -> 3" in result.stderr
    assert [start["gpus"] for start in box.starts()] == ["0"] * 4
    assert [attempt["mode"] for attempt in box.attempts()] == ["rehearsal"]


def test_missing_weights_are_found_before_any_lease(box):
    box.register(model="Model('deepseek-ai/DeepSeek-V3')")
    result = box.run("run", code=3)

    assert "cannot download deepseek-ai/DeepSeek-V3: HF_HUB_OFFLINE is set" in result.stdout
    assert not (box.root / "leases").exists()


def test_a_missing_model_folder_has_a_category(box):
    box.register(model="Model('./gone')")
    assert "failed (model-download)" in box.run("run", code=1).stdout


def test_the_plugin_leaves_other_projects_alone(project):
    project.write("test_plain.py", "def test_plain(): pass\ndef test_lost(server): pass")
    result = project.run("-n2", program="pytest", code=1)

    assert "1 passed, 1 error" in result.stdout
    assert "`server` needs `pytestmark = register(...)`" in result.stdout
    assert not project.out.exists()


def test_secrets_stay_out_of_an_xfails_reason(box):
    box.register(
        body="import os\ndef test_it(server): pytest.xfail('no: ' + os.environ['MY_TOKEN'])"
    )
    result = box.run("run", code=5, MY_TOKEN="sesame123")
    assert box.results()["test_it[TP1]"]["message"].endswith("no: <hidden>")
    assert "sesame" not in result.stdout + result.stderr + (box.out / "junit.xml").read_text()
