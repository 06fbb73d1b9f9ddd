"""A stand-in for SGLang's compiled kernels, of which PyPI has no CPU build.

Any name can be imported. Calling one that is not written here raises, so nothing is faked.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

import torch

from .attention import decode_attention_cpu, extend_attention_cpu
from .drafts import *  # noqa: F403


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args: object, **options: object) -> NoReturn:
        raise NotImplementedError(f"sgl_kernel.{name} has no CPU version in moe-harness")

    return missing


for _name in (f"{__name__}.kvcacheio", f"{__name__}.speculative"):
    sys.modules[_name] = ModuleType(_name)
    vars(sys.modules[_name])["__getattr__"] = __getattr__

torch.ops.sgl_kernel.extend_attention_cpu = extend_attention_cpu
torch.ops.sgl_kernel.decode_attention_cpu = decode_attention_cpu
