"""Test multi-GPU MoE models against real SGLang servers.

PYTEST_DONT_REWRITE: the command imports this package before pytest starts.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness import checks
    from harness.ep.expert_parallel import ExpertParallel
    from harness.plugin.marker import register, register_kernels
    from harness.serving.server import Server
    from harness.spec.errors import ServerError
    from harness.spec.model import TINY_MOE, Model
    from harness.spec.variant import MTP, Variant

__all__ = [
    "MTP",
    "TINY_MOE",
    "ExpertParallel",
    "Model",
    "Server",
    "ServerError",
    "Variant",
    "checks",
    "register",
    "register_kernels",
]

# Loaded on first use, so that the command starts fast.
_HOMES = {
    "MTP": "spec.variant",
    "TINY_MOE": "spec.model",
    "ExpertParallel": "ep.expert_parallel",
    "Model": "spec.model",
    "Server": "serving.server",
    "ServerError": "spec.errors",
    "Variant": "spec.variant",
    "register": "plugin.marker",
    "register_kernels": "plugin.marker",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name == "checks":
        return import_module("harness.checks")
    if name in _HOMES:
        return getattr(import_module(f"harness.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
