"""What SGLang needs to run rank 0 alone, and the flags that rank 0 cannot stand for."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from harness.core.architecture import Architecture
from harness.core.flags import Flags, parse_flags
from harness.engines.command import FP4_EXPERTS_VARIABLE, is_on

# It tells a solo server from a rehearsal in /server_info.
WEIGHT_VERSION = "moe-harness-solo"
_ENV = {"SGLANG_USE_MESSAGE_QUEUE_BROADCASTER": "0"}  # the queue would wait for its readers

_A2A_FLAG, _DRAFT_A2A_FLAG = "--moe-a2a-backend", "--speculative-moe-a2a-backend"
# The filler stands for the memory of these.
REPLACED_FLAGS = (
    "--flashinfer-allreduce-fusion-backend",
    _A2A_FLAG,
    _DRAFT_A2A_FLAG,
    "--deepep-mode",
    "--deepep-config",
    "--deepep-dispatcher-output-dtype",
)
# They say how to read a checkpoint, and the dummy loader refuses some.
LOADER_FLAGS = ("--model-loader-extra-config", "--speculative-draft-load-format")
# They would hide the lines that give each phase's memory.
QUIET_LOG_LEVELS = ("warn", "warning", "error", "critical")

_REFUSED = {
    "the size of its buffers is unknown": (
        "--enable-mscclpp --enable-symm-mem --enable-torch-symm-mem --enable-nccl-nvls"
    ),
    "it needs DeepEP itself": "--enable-*-batch-overlap --enable-*waterfill",
    "it moves weights between ranks": "--enable-eplb --elastic-ep-* --*dwdp-size",
    "its ranks differ from each other": "--pp-size",
    "with context parallelism its ranks differ from each other": (
        "--enable-*prefill-context-parallel --enable-prefill-cp --attn-cp-size --dcp-size "
        "--*-context-parallel-size"
    ),
}
_OFF = (("1",),)
_REFUSED_VARIABLES = {
    "SGLANG_ENABLE_POST_CAPTURE_KV_SIZING": "the phases could not be told apart",
    "SGLANG_OPT_USE_DEEPGEMM_MEGA_MOE": "the size of its buffers is unknown",
}


def refusal(flags: Flags, env: Mapping[str, str]) -> str | None:
    """Why solo mode cannot stand for a launch. `flags` have their full names."""
    for reason, patterns in _REFUSED.items():
        for name in (name for name, values in flags.items() if values not in _OFF):
            if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
                return f"solo mode cannot mirror {name}: {reason}"
    target = "".join(flags.get(_A2A_FLAG, ()))
    for name, mirrored in ((_A2A_FLAG, "deepep"), (_DRAFT_A2A_FLAG, target)):
        if (backend := "".join(flags.get(name, ()))) not in ("", "none", mirrored):
            return f"solo mode cannot mirror {name} {backend}: the size of its buffers is unknown"
    for name, reason in _REFUSED_VARIABLES.items():
        if is_on(env.get(name, "")):
            return f"solo mode cannot mirror {name}: {reason}"
    return None


def variables_for(model: Architecture, env: Mapping[str, str]) -> dict[str, str]:
    """SGLang reads the format of DeepSeek-V4's experts from its weights, and else takes FP4."""
    is_v4 = model.config.get("architectures") == ["DeepseekV4ForCausalLM"]
    if is_v4 and model.config.get("expert_dtype") != "fp4" and FP4_EXPERTS_VARIABLE not in env:
        return _ENV | {FP4_EXPERTS_VARIABLE: "0"}
    return _ENV


def lone_rank_flags(tp: int, on_gpu: bool) -> Flags:
    args = ["--load-format=dummy", f"--weight-version={WEIGHT_VERSION}"]
    if tp > 1:  # with a node for each rank, SGLang starts only the first
        args += [f"--nnodes={tp}", "--node-rank=0"]
    if tp > 1 and on_gpu:
        args += ["--disable-custom-all-reduce", "--enforce-disable-flashinfer-allreduce-fusion"]
    return parse_flags(args)
