"""The packages in the engine's Python."""

import re

from harness.core.errors import InputError
from harness.engines.installation import look_into
from harness.runtime.doctor.probes.request import Facts, ProbeRequest
from harness.runtime.doctor.snapshot import Unknown

_PACKAGES = {
    "python": "python",
    "sglang": "sglang",
    "torch": "torch",
    "cuda": r"nvidia-cuda-runtime(-cu\d+)?",
    "nccl": r"nvidia-nccl(-cu\d+)?",
    "nvshmem": r"nvidia-nvshmem(-cu\d+)?",
    "deepep": "deep-ep",
    "nixl": r"nixl(-cu\d+)?",
}


def probe(probe_request: ProbeRequest) -> Facts:
    found, problem = [], None
    for python in probe_request.pythons:
        try:
            found.append(look_into(python, probe_request.engine_env))
        except InputError as error:
            problem = str(error)
        if found and found[-1].has_sglang:
            break
    yield "engine.found", bool(found) and found[-1].has_sglang
    if not found:
        yield from {"engine.error": problem, "engine": Unknown("its Python does not run")}.items()
        return
    engine = next((each for each in found if each.has_sglang), found[0])
    yield "engine.path", str(engine.python)
    for fact, pattern in _PACKAGES.items():
        # With builds for two CUDA releases side by side, torch's is nearly always the newer.
        names = sorted(filter(re.compile(pattern).fullmatch, engine.versions), key=_cuda_of)
        if names:
            yield f"engine.{fact}", engine.versions[names[-1]]


def _cuda_of(package: str) -> str:
    return package.partition("-cu1")[2] or "9"  # from CUDA 13 on, most have no suffix
