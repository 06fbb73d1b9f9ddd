"""The full-size launches of the solo benchmarks, and a project that registers them.

$SOLO_FLAGS are added to every server, and $SOLO_DSA_FLAGS to GLM's in their place, for an engine
that lacks SGLang's default kernels. These suit SGLang 0.5.17 without FlashAttention 3:

    common="--sampling-backend=pytorch --moe-runner-backend=triton --disable-prefill-cuda-graph"
    dsa="--dsa-prefill-backend=flashmla_sparse --dsa-decode-backend=flashmla_sparse"
    export SOLO_FLAGS="--attention-backend=triton $common" SOLO_DSA_FLAGS="$dsa $common"
    export SGLANG_ENABLE_JIT_DEEPGEMM=0
    export SGLANG_DSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD=0  # short prompts would need FA3
"""

import json
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from harness import MTP, Variant
from harness.core.architecture import shipped_config_file

RUNNER = "8-gpu-h200"
GLM, QWEN_NEXT = "zai-org/GLM-5.1-FP8", "Qwen/Qwen3-Next-80B-A3B-Instruct"
MIMO = "./mimo"
TEST = """
from harness import MTP, Model, Variant, checks, register

pytestmark = register(
    Model({model!r}, args={flags!r}), variants=[{variant!r}], runners=[{runner!r}], suite="bench"
)

def test_generates(server):
    checks.generates(server)
"""


@dataclass(frozen=True)
class Launch:
    model: str
    variant: Variant

    @property
    def engine_flags(self) -> list[str]:
        text = os.environ.get("SOLO_FLAGS", "")
        if self.model == GLM:
            text = os.environ.get("SOLO_DSA_FLAGS", text)
        return shlex.split(text)


def at_85(model: str, *args: str, **sizes: object) -> Launch:
    return Launch(model, Variant(mem_fraction=0.85, args=list(args), **sizes))


PLANNED = {
    "glm_tp8": at_85(GLM, tp=8),
    "glm_dp8_mtp": at_85(GLM, tp=8, dp=8, mtp=MTP()),
    "deepseek_dp8_mtp": at_85("deepseek-ai/DeepSeek-V3", tp=8, dp=8, mtp=MTP()),
    "qwen_next_tp4": at_85(QWEN_NEXT, tp=4),
    "mimo_tp4": at_85(MIMO, tp=4),
    "deepseek_v4_tp4": at_85("sgl-project/DeepSeek-V4-Flash-FP8", tp=4),
    "nemotron_tp4": at_85(
        "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-BF16", "--attention-backend=flashinfer", tp=4
    ),
    "qwen_next_tp2_mtp": at_85(QWEN_NEXT, tp=2, mtp=MTP()),
    "gpt_oss_tp1": at_85("openai/gpt-oss-20b", "--moe-runner-backend=triton_kernel"),
}
# The last two start many times, so they capture fewer graphs.
LAUNCHES = PLANNED | {
    "glm_dp8": Launch(GLM, Variant(tp=8, dp=8, args=["--cuda-graph-max-bs-decode=64"])),
    "glm_brief": at_85(GLM, "--cuda-graph-max-bs-decode=2", "--max-running-requests=2", tp=8),
}


def file_of(name: str) -> str:
    return f"registered/test_{name}.py"


def enter_project(folder: Path) -> None:
    for part in ("registered", "runners", MIMO):
        (folder / part).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    Path("pytest.ini").touch()
    Path(f"runners/{RUNNER}.toml").write_text("exit_timeout_s = 1\n")  # nothing is to be saved
    # MiMo's own config class is remote code. Any class that keeps unknown keys can hold its sizes.
    mimo = json.loads(shipped_config_file("XiaomiMiMo/MiMo-V2-Flash").read_text())
    Path(MIMO, "config.json").write_text(json.dumps(mimo | {"model_type": "qwen2"}))
    for name, launch in LAUNCHES.items():
        text = TEST.format(
            model=launch.model, flags=launch.engine_flags, variant=launch.variant, runner=RUNNER
        )
        Path(file_of(name)).write_text(text)
