"""What a server ran with, for versions.json and environment.json."""

import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from harness.core.attempt_folders import NOT_RECORDED, RecordedVariables
from harness.core.errors import InputError
from harness.engines.disaggregation import MOONCAKE_VARIABLES
from harness.engines.installation import Installation, look_into
from harness.runtime.nodes.machines import NodeLease, ProcessSpec
from harness.serving.plan import Plan

# Other variables are listed without their values, since a secret can have any name.
_RECORDED_VARIABLES = re.compile(
    r"(CUDA|CUBLAS|NVIDIA|NCCL|NVSHMEM|UCX|GLOO|OMP|MKL|TORCH\w*|PYTORCH|TRITON"
    r"|FLASHINFER|SGL\w*|DEEPEP|EP|DG|HF|TRANSFORMERS|TOKENIZERS|MOE_HARNESS|SLURM|LD|LC)_\w+"
    rf"|PYTHON\w+|PATH|LANG|CI|{MOONCAKE_VARIABLES}"
)
_MODEL_SETTINGS = (
    *("config.json", "generation_config.json", "hf_quant_config.json"),
    *("tokenizer_config.json", "chat_template.jinja"),
)


def installed_for(plan: Plan) -> Installation:
    """A launch's own PYTHONPATH may put other packages, or another SGLang, before the engine's."""
    engine, env = plan.engine, dict(plan.engine.env)
    if "PYTHONPATH" in plan.env:
        env["PYTHONPATH"] = plan.env["PYTHONPATH"]
    with suppress(InputError):  # then the start fails, with a better message
        return look_into(str(engine.python), env)
    return Installation(engine.python, engine.versions, None, engine.has_flashmla, ())


def versions_of(plan: Plan, leases: Sequence[NodeLease]) -> dict[str, object]:
    installed = installed_for(plan)
    return {
        "format": 1,
        "moe-harness": version("moe-harness"),
        "engine": installed.versions,
        "system": platform.platform(),
        "cpu": {} if leases[0].node else _cpu(),
        "driver": leases[0].driver,
        "gpus": [gpu for lease in leases for gpu in lease.gpus],
        "model_files": {} if plan.revision else _model_files(Path(plan.model_path)),
        "packages": installed.other_versions,
    }


def recorded_variables(process: ProcessSpec) -> RecordedVariables:
    variables = dict(sorted(process.whole_env().items()))
    for name in variables:
        if name not in process.env and not _RECORDED_VARIABLES.fullmatch(name):
            variables[name] = NOT_RECORDED
    return RecordedVariables(variables=variables)


def _cpu() -> dict[str, object]:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        names = (line.partition(":")[2] for line in lines if line.startswith("model name"))
        model = next(names, platform.machine()).strip()
        return {"model": model, "cores": len(os.sched_getaffinity(0))}
    return {}


def _model_files(folder: Path) -> dict[str, str]:
    """In place of a revision. Weights are too large to read, so only their size shows a change."""
    files = {}
    with suppress(OSError):
        for file in filter(Path.is_file, map(folder.joinpath, _MODEL_SETTINGS)):
            files[file.name] = f"sha256 {sha256(file.read_bytes()).hexdigest()[:12]}"
        if sizes := [file.stat().st_size for file in folder.glob("*.safetensors")]:
            files["weights"] = f"{sum(sizes)} bytes"
    return files
