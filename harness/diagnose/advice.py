"""Advice is written for SGLang. For another program it is translated, or left out."""

import re
from collections.abc import Iterable

from harness.diagnose.events import ErrorEvent

VLLM_FLAGS = {
    "--mem-fraction-static": "--gpu-memory-utilization",
    "--chunked-prefill-size": "--max-num-batched-tokens",
    "--max-running-requests": "--max-num-seqs",
    "--context-length": "--max-model-len",
    "--tp-size": "--tensor-parallel-size",
    "--dp-size": "--data-parallel-size",
    "--disable-decode-cuda-graph": "--enforce-eager",
    "--model-path": "--model",
    **{flag: flag for flag in ("--dtype", "--host", "--port", "--quantization")},
    **{flag: flag for flag in ("--gpu-memory-utilization", "--max-model-len", "--kv-cache-dtype")},
}
# Of Docker, Slurm and this harness.
OTHER_FLAGS = (
    *("--shm-size", "--ipc", "--gpus", "--mem", "--memory", "--ulimit", "--pids-limit"),
    *("--start-timeout", "--engine-python", "--repeat"),
)

FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]+")
_SGLANG = re.compile(r"sglang|sgl.kernel", re.IGNORECASE)
_VLLM_PROCESS = re.compile(r"\((EngineCore|APIServer|Worker_|Worker pid|VllmWorker|RayWorkerWrap)")


def advice_for(event: ErrorEvent, launch: bytes, sentences: Iterable[str]) -> list[str]:
    program = _program(event, launch)
    if program == "sglang":
        return list(sentences)
    flags = VLLM_FLAGS if program == "vllm" else {}
    split = (part for text in sentences for part in re.split(r"(?<=\.) (?=[A-Z`-])", text))
    return [
        FLAG.sub(lambda flag: flags.get(flag[0], flag[0]), sentence)
        for sentence in split
        if not _SGLANG.search(sentence) and set(FLAG.findall(sentence)) <= {*flags, *OTHER_FLAGS}
    ]


def _program(event: ErrorEvent, launch: bytes) -> str:
    """SGLang, unless the log shows otherwise."""
    paths = " ".join(f"/{frame.path}" for frame in event.frames)
    if "/sglang/" in paths or b"server_args=" in launch:
        return "sglang"
    if "/vllm/" in paths or _VLLM_PROCESS.search(event.process) or launch:
        return "vllm"
    is_whole_stack = bool(event.frames) and event.frames[-1].function == "<module>"
    return "other" if is_whole_stack else "sglang"
