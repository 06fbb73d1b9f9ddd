import pytest

from harness.core.errors import InputError
from harness.core.flags import parse_flags
from harness.core.outputs import write_json
from harness.core.records import Attempt, Diagnosis
from harness.diagnose.signature import load_signatures
from harness.experiments.repro.guard import variables_left_out, vet_env, vet_flags
from harness.experiments.repro.original import read_original
from harness.experiments.repro.rate import failure_rate_interval
from harness.experiments.repro.workload import local_tests
from support import LOGS


def original(name):
    return read_original(str(LOGS / f"{name}.log.gz"), load_signatures(), LOGS)


def test_a_launch_is_read_from_an_old_dump_without_what_sglang_derived():
    found = original("h200-0.5.17-tp8-dp8-mtp-healthy")
    assert (found.model.id, found.variant.layout) == ("/srv/models/dsv3-tiny", "TP8+DP8")
    assert found.flags["--chunked-prefill-size"] == ("8192",)
    assert found.flags["--cuda-graph-max-bs-decode"] == ("2",)
    assert found.flags["--speculative-num-steps"] == ("3",)
    assert not found.flags.keys() & {"--dtype", "--speculative-draft-model-path", "--port"}


def test_a_launch_is_read_from_a_new_dump():
    found = original("cpu-1.0.1-rank-killed")
    assert (found.variant.layout, found.is_cpu, found.flags["--dtype"]) == (
        "TP2",
        True,
        ("float32",),
    )


def test_load_is_applied_only_if_the_original_got_that_far():
    assert original("h200-0.5.17-fraction-0.98").was_serving
    assert not original("h200-0.5.17-fraction-0.995").was_serving


def test_the_failed_launch_is_chosen_among_several(tmp_path):
    dump = "server_args=ServerArgs(model_path='/hub/models--a--b/snapshots/c0ffee', tp_size={})\n"
    (log := tmp_path / "ci.log").write_text(
        dump.format(2) + dump.format(4) + "CUDA out of memory.\n" + dump.format(8)
    )
    found = read_original(str(log), load_signatures(), LOGS)
    assert (found.variant.tp, found.model.id, found.model.revision) == (4, "a/b", "c0ffee")


def test_a_log_without_a_dump_cannot_be_replayed():
    with pytest.raises(InputError, match="no `server_args=` line"):
        original("h200-nccl-rank1-never-joins")


@pytest.mark.parametrize(
    "flag",
    [
        "--trust-remote-code",
        "--trust",
        "--chat-templ=x.jinja",
        "--base-gpu=5",
        "--enable-cus",
        "--custom-weight-loader=os.system",
        "--config=x.yaml",
        "--crash-dump-folder=etc",
        "--dtype=--trust-remote-code",
        '--json-model-override-args={"auto_map": {}}',
    ],
)
def test_a_risky_flag_needs_the_users_say(flag):
    flags = parse_flags([flag])
    assert vet_flags(flags, []) == ({}, flags)
    assert vet_flags(flags, list(flags)) == (flags, {})


def test_ordinary_flags_and_variables_pass():
    flags = parse_flags(["--chunked-prefill-size=-1", "--disable-custom-all-reduce", "--new=1e-05"])
    assert vet_flags(flags, []) == (flags, {})
    risky = dict.fromkeys(
        ["LD_PRELOAD", "PYTHONPATH", "NCCL_NET_PLUGIN", "NCCL_NET", "SGLANG_PLUGINS"], "x"
    )
    assert vet_env(risky | {"NCCL_ALGO": "Ring", "SGLANG_X": "/a"}) == {"NCCL_ALGO": "Ring"}


def test_only_variables_that_could_matter_are_listed_as_left_out():
    noise = {"NVIDIA_REQUIRE_CUDA": "cuda>=13", "PATH": "/opt", "EDITOR": "<not recorded>"}
    lost = {"LD_PRELOAD": "x.so", "NVIDIA_TF32_OVERRIDE": "0"}
    kept = {"NCCL_ALGO": "Ring"}
    assert variables_left_out(noise | lost | kept, kept) == lost


def test_evidence_can_name_only_the_projects_own_registered_tests(tmp_path):
    (tmp_path / "registered").mkdir()
    for name in ("registered/test_a.py", "evil.py"):
        (tmp_path / name).touch()
    assert local_tests("registered/test_a.py[TP2]", tmp_path) == "registered/test_a.py[TP2]"
    assert local_tests("registered/../evil.py[TP2]", tmp_path) is None


@pytest.mark.parametrize(
    ("failures", "runs", "interval"),
    [
        (0, 10, (0, 0.3085)),
        (1, 20, (0.0013, 0.2487)),
        (5, 10, (0.1871, 0.8129)),
        (3, 3, (0.2924, 1)),
    ],
)
def test_the_interval_is_clopper_pearsons(failures, runs, interval):
    assert failure_rate_interval(failures, runs) == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize(("draft", "is_replayed"), [("abc", False), ("other", True)])
def test_a_drafts_revision_that_the_harness_pinned_is_not_replayed(tmp_path, draft, is_replayed):
    flag = "--speculative-draft-model-revision"
    argv = ["python", "-m", "sglang.launch_server", "--model-path", "a/b", "--revision", "abc"]
    argv += [flag, draft]
    names = {"launch": "a", "variant": "TP1", "model": "a/b", "runner": "r", "mode": "real"}
    attempt = Attempt(**names, commands=[argv], diagnosis=Diagnosis())
    write_json(tmp_path / "attempt.json", attempt)
    assert (flag in read_original(str(tmp_path), [], tmp_path).flags) == is_replayed
