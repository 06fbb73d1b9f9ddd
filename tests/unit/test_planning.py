import json
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

from harness import MTP, Model, Variant
from harness.core.architecture import Architecture
from harness.core.errors import InputError
from harness.core.flags import parse_flags
from harness.core.records import Fraction
from harness.core.registration import Launch, Registration
from harness.core.runner import load_runners
from harness.engines.installation import Engine, parse_version
from harness.runtime.host.gpus import Gpu
from harness.runtime.host.leases import Leases
from harness.runtime.nodes.machines import NodeLease
from harness.runtime.options import RunOptions
from harness.serving import planning
from harness.serving.resolved_launch import resolve
from support import cache_model, write_model

PORTS = range(20000, 20064)
GPUS = [Gpu(index, f"GPU-{index}", "NVIDIA H200", 140) for index in range(8)]
DEEPSEEK, GLM, MINIMAX = "deepseek-ai/DeepSeek-V3", "zai-org/GLM-5.1-FP8", "MiniMaxAI/MiniMax-M2.5"


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.setenv("MOE_HARNESS_CACHE", str(tmp_path / "cache"))
    runner = load_runners(tmp_path)["8-gpu-h200"]
    machine = RunOptions(tmp_path, tmp_path, runner, GPUS, Leases(tmp_path, 1))

    def make(variant, version="1.0.1", model=DEEPSEEK, has_flashmla=True, of_file=None, **options):
        packages = options.pop("packages", {})
        engine = Engine(Path("python3"), Version(version), packages, has_flashmla)
        monkeypatch.setattr(planning, "find_engine", lambda *args: engine)
        registration = Registration(Model(model), [variant], ["8-gpu-h200"], "s", 1, of_file)
        launch = Launch("f.py", registration, variant)
        return planning.make_plan(resolve(launch, replace(machine, **options)), print, dry_run=True)

    return make


def command(plan):
    (process,) = plan.processes([NodeLease(GPUS[: plan.gpu_count], PORTS.start)])
    return " ".join(process.argv)


@pytest.mark.parametrize(
    ("version", "flags"),
    [
        ("0.5.12", "--tp-size 8 --dp-size 4 --enable-dp-attention --served"),
        ("0.5.21", "--tp-size 8 --dp-size 4 --enable-dp-attention --served"),
        ("0.5.22", "--tp-size 8 --attn-dp-size 4 --served"),
        ("1.0.1", "--tp-size 8 --attn-dp-size 4 --served"),
    ],
)
def test_dp_attention_is_spelt_for_the_version(plan, version, flags):
    assert flags in command(plan(Variant(tp=8, dp=4), version))


def test_a_tests_own_flags_are_respelt_too(plan):
    variant = Variant(args=["--disable-cuda-graph", "--cuda-graph-max-bs=4"])
    assert "--disable-cuda-graph --cuda-graph-max-bs 4" in command(plan(variant, "0.5.12"))
    assert (
        "--disable-decode-cuda-graph --disable-prefill-cuda-graph --cuda-graph-max-bs-decode 4"
    ) in command(plan(variant, "1.0.1"))


def test_a_project_adds_spelling_rules(plan, tmp_path):
    (tmp_path / "engines").mkdir()
    rules = tmp_path / "engines/sglang.toml"
    rules.write_text('[[rule]]\nflag = "--ep-size"\nsince = "2"\nwrite = ["--experts={}"]')
    assert "--experts 2" in command(plan(Variant(tp=2, ep=2), "2.1"))
    assert "--ep-size 2" in command(plan(Variant(tp=2, ep=2), "1.0.1"))

    rules.write_text('[[rule]]\nflag = "--a"\nsince = "soon"\nwrite = []')
    with pytest.raises(InputError, match=r"sglang.toml: Invalid version: 'soon' - at `rule\[0\]`"):
        plan(Variant())


@pytest.mark.parametrize("text", ["0.5.11", "0.0.0.dev1", "latest"])
def test_an_unsupported_version_is_refused(text):
    with pytest.raises(InputError, match="SGLang"):
        parse_version(text)


def test_mtp_and_replicas(plan):
    line = command(plan(Variant(tp=2, replicas=2, mtp=MTP(steps=3))))
    assert "--dp-size 2 --speculative-algorithm EAGLE --speculative-num-steps 3" in line
    assert "--speculative-num-draft-tokens 4" in line
    assert "dp-attention" not in line
    assert "--nccl-port" not in line


def test_the_fraction_comes_from_the_first_source_that_has_one(plan):
    mine, override = Variant(mem_fraction=0.9), parse_flags(["--mem-fraction-static=0.8"])
    assert plan(Variant()).fraction == Fraction(None, "engine default")
    assert "--mem-fraction-static" not in command(plan(Variant()))
    assert plan(Variant(args=["--mem-fraction-static=0.5"])).fraction == Fraction(0.5, "test")
    assert plan(mine).fraction == Fraction(0.9, "test")
    assert plan(mine, engine_flags=override).fraction == Fraction(0.8, "command line")
    assert "--mem-fraction-static 0.8 " in command(plan(mine, engine_flags=override))


@pytest.mark.parametrize(
    ("own", "fraction"),
    [
        ({"mem_fraction": {"8-gpu-h200": 0.6}}, 0.6),
        ({"args": ["--mem-fraction-static=0.6"]}, 0.6),
        ({"mem_fraction": {"8-gpu-b200": 0.6}}, 0.9),
    ],
)
def test_a_variants_fraction_beats_its_files(plan, own, fraction):
    assert plan(Variant(**own), of_file=0.9).fraction == Fraction(fraction, "test")


def test_the_command_line_beats_any_spelling_of_its_flag(plan):
    variant = Variant(args=["--cuda-graph-max-bs-decode=4", "--cuda-graph-max-bs=5"])
    flags = plan(variant, engine_flags=parse_flags(["--cuda-graph-max-bs-decode=8"])).flags
    assert flags["--cuda-graph-max-bs-decode"] == ("8",)


def test_ranks_that_share_gpus_pose_as_nodes(plan):
    rehearsal = plan(Variant(tp=8, dp=8), rehearse=True, gpus=GPUS[2:4])
    processes = rehearsal.processes([NodeLease(GPUS[2:4], PORTS.start)])
    flags = [parse_flags(process.argv[3:]) for process in processes]

    assert [process.env["CUDA_VISIBLE_DEVICES"] for process in processes] == ["2", "3"] * 4
    assert len({process.env["NCCL_HOSTID"] for process in processes}) == 8
    assert [f["--node-rank"] for f in flags] == [(str(node),) for node in range(8)]
    assert len({f["--port"] for f in flags}) == 8
    assert {f["--dist-init-addr"] for f in flags} == {("127.0.0.1:20032",)}


def test_a_rehearsal_with_enough_gpus_is_one_ordinary_server(plan):
    assert "--nnodes" not in command(plan(Variant(tp=8), rehearse=True))


def test_replicas_that_would_share_a_gpu_become_one(plan):
    rehearsal = plan(Variant(replicas=4), rehearse=True, gpus=GPUS[:2])
    assert (rehearsal.gpu_count, "--dp-size" in command(rehearsal)) == (1, False)
    assert "flags dropped: --dp-size 4" in rehearsal.substitutions


@pytest.mark.parametrize("model", [DEEPSEEK, GLM, MINIMAX, "nvidia/GLM-5-NVFP4"])
@pytest.mark.parametrize("variant", [Variant(tp=8, ep=8), Variant(tp=8, dp=8, mtp=MTP())])
def test_a_cut_model_is_small_and_still_fits_its_variant(plan, model, variant):
    rehearsal = plan(variant, model=model, rehearse=True)
    cut = Architecture.read(Path(rehearsal.model_path, "config.json"))
    assert cut.objection_to(variant) is None
    assert (cut.size("num_hidden_layers"), cut.size("hidden_size")) == (3, 2048)
    assert "quantization_config" not in cut.config


def test_a_rehearsal_lists_every_flag_and_variable_that_it_changes(plan):
    variant = Variant(tp=8, args=["--quantization=fp8", "--moe-runner-backend=x", "--keep=1"])
    real, rehearsal = plan(variant), plan(variant, rehearse=True, gpus=GPUS[:1])
    listed = " ".join(rehearsal.substitutions).replace("=", " ").split()
    for before, after in ((real.flags, rehearsal.flags), (real.env, rehearsal.env)):
        changed = {name for name, _ in before.items() ^ after.items()}
        assert changed
        assert changed <= set(listed)
    assert rehearsal.flags["--keep"] == ("1",)


@pytest.mark.parametrize("has_flashmla", [True, False])
def test_sparse_attention_is_kept_where_its_kernels_are(plan, has_flashmla):
    rehearsal = plan(Variant(), model=GLM, rehearse=True, has_flashmla=has_flashmla)
    config = json.loads(Path(rehearsal.model_path, "config.json").read_text())
    assert ("index_topk" in config) is has_flashmla
    assert ("dense attention" in str(rehearsal.substitutions)) is not has_flashmla


@pytest.mark.parametrize("flag", ["--tokenizer-path=other/model", "--skip-tokenizer-init"])
def test_a_launch_may_have_its_tokenizer_elsewhere_or_none(plan, tmp_path, flag):
    (write_model(tmp_path / "m") / "tokenizer.json").unlink()
    assert plan(Variant(args=[flag]), model="./m").model_path == str(tmp_path / "m")
    assert plan(Variant(), model="./m").model_path == "./m"  # which is not whole


@pytest.mark.parametrize(
    ("transformers", "code", "args", "is_named_by_id"),
    [
        ("5.10.1", "from .b import c", ["--trust-remote-code"], True),
        ("5.12.1", "from .b import c", ["--trust-remote-code"], True),
        ("5.12.1", "from .b import c", [], False),
        ("5.12.1", "import torch", ["--trust-remote-code"], False),
        ("5.9.0", "from .b import c", ["--trust-remote-code"], False),
        ("5.13.0", "from .b import c", ["--trust-remote-code"], False),
    ],
)
def test_a_snapshot_whose_code_transformers_cannot_load_is_named_by_id(
    plan, hub_cache, transformers, code, args, is_named_by_id
):
    files = dict.fromkeys(("config.json", "tokenizer.json", "model.safetensors"), "{}")
    folder = cache_model(hub_cache, files | {"a.py": code})
    variant, packages = Variant(args=args, mtp=MTP()), {"transformers": transformers}
    cached, own = (plan(variant, model=id, packages=packages) for id in ("a/b", str(folder)))

    assert f"--model-path {'a/b' if is_named_by_id else folder} " in command(cached)
    pins = f"--revision {folder.name} --speculative-draft-model-revision {folder.name}"
    assert (pins in command(cached)) == is_named_by_id
    assert (cached.model_path, cached.revision) == (str(folder), folder.name)
    assert f"--model-path {folder} " in command(own)
    assert len(own.warnings) == is_named_by_id
