"""The variables that SGLang's workflows give its test files."""

import os
from pathlib import Path

from harness.core.runner import Runner
from harness.suites.sglang.registration import FileRegistration


def ci_environment(file: FileRegistration, runner: Runner, folder: Path) -> dict[str, str]:
    """Leaves out those that are set already."""
    env = ci_variables(file, runner.name, runner.gpu_name)
    if file.backend == "cuda":
        env["SGLANG_CUDA_COREDUMP_DIR"] = str(folder / "coredumps")
    return {name: value for name, value in env.items() if not os.environ.get(name)}


def ci_variables(file: FileRegistration, runner: str, gpu_name: str) -> dict[str, str]:
    """The source is SGLang's _pr-test-stage.yml."""
    env = {
        "SGLANG_IS_IN_CI": "true",  # many of the files' assertions run only with it
        "HF_HUB_DOWNLOAD_TIMEOUT": "300",
        "HF_HUB_ETAG_TIMEOUT": "300",
    }
    if file.backend == "cuda":
        is_scheduled = file.nightly or file.suite.startswith(("nightly", "weekly"))
        env |= {
            "GPU_CONFIG": file.runner_config or runner,
            # It raises SGLang's limit on a start from 600 s to 3600 s. The watchdog ends a hang.
            "IS_H200": "1" if "H200" in gpu_name.upper() else "0",
            "NCCL_NVLS_ENABLE": "0",
            "RUNAI_STREAMER_MEMORY_LIMIT": "0",
            "SGLANG_CUDA_COREDUMP": "1",
            # That stage measures how busy the GPU is, which the assertions would change.
            "SGLANG_ENABLE_ASYNC_ASSERT": "false" if file.suite.startswith("base-a") else "true",
            "SGLANG_JIT_DEEPGEMM_FAST_WARMUP": "true",
            "SGLANG_JIT_KERNEL_RUN_FULL_TESTS": "1" if is_scheduled else "0",
        }
    return env
