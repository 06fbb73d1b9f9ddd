"""What SGLang needs to serve a cut-down model on whatever hardware is at hand."""

from harness.core.flags import Flags, parse_flags
from harness.core.variant import Variant
from harness.engines.command import DRAFT_MODEL_FLAGS, DRAFT_REVISION_FLAG, FRACTION_FLAG
from harness.engines.log_lines import ARGUMENT_DUMP

# They describe the true checkpoint.
CHECKPOINT_FLAGS = (
    "--quantization",
    "--model-loader-extra-config",
    "--tokenizer-path",
    "--context-length",
    *DRAFT_MODEL_FLAGS,
    DRAFT_REVISION_FLAG,
)
# They need a GPU for each rank.
PEER_MEMORY_FLAGS = (
    "--moe-a2a-backend",
    "--deepep-mode",
    "--enable-mscclpp",
    "--enable-symm-mem",
    "--enable-torch-symm-mem",
    "--enable-nccl-nvls",
)

ENV = {"HF_HUB_OFFLINE": "1", "SGLANG_ENABLE_JIT_DEEPGEMM": "0"}
# Short prompts would bypass sparse attention, the very thing to rehearse.
SPARSE_ATTENTION_ENV = {
    "SGLANG_DSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD": "0",
    "SGLANG_NSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD": "0",
}
SHARED_GPU_ENV = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    # Each rank sees the others' memory as missing.
    "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK": "0",
}


def small_model_flags(variant: Variant) -> Flags:
    return parse_flags(
        [
            "--load-format=dummy",
            "--random-seed=0",  # launchers would each draw their own
            "--grammar-backend=none",  # grammars need a true tokenizer
            f"{FRACTION_FLAG}=0.7",
            "--max-total-tokens=32768",
            f"--max-running-requests={max(16, 2 * variant.dp)}",
        ]
    )


def portable_gpu_flags(sparse_attention: bool) -> Flags:
    """Kernels that take any shape, and few graphs: each one costs seconds to capture."""
    if sparse_attention:
        attention = [
            "--dsa-prefill-backend=flashmla_sparse",
            "--dsa-decode-backend=flashmla_sparse",
        ]
    else:
        attention = ["--attention-backend=triton"]
    return parse_flags(
        [
            *attention,
            "--moe-runner-backend=triton",
            "--sampling-backend=pytorch",
            "--cuda-graph-max-bs-decode=2",
            "--disable-prefill-cuda-graph",
        ]
    )


def shared_gpu_flags() -> Flags:
    return parse_flags(
        ["--disable-custom-all-reduce", "--enforce-disable-flashinfer-allreduce-fusion"]
    )


def posing_env(node: int) -> dict[str, str]:
    """NCCL refuses two ranks of one host on one GPU, so each rank gets a host id of its own."""
    return {"NCCL_HOSTID": f"rehearsal-node{node}"}


def cue_to_start(node: int, variant: Variant, flags: Flags) -> str | None:
    """Under DP attention every launcher checks that the first one's ports are free, then dumps its
    arguments. On one machine the first must not take those ports before that."""
    is_dump_logged = "".join(flags.get("--log-level", ())).lower() in ("", "info", "debug")
    if node == 0 and variant.dp > 1 and is_dump_logged:
        return ARGUMENT_DUMP
    return None
